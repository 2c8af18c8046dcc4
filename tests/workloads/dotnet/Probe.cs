// Prints the runtime's own backtrace at many points, and spins there under the thread name `pN`.
using System;
using System.Collections.Concurrent;
using System.Diagnostics;
using System.Linq;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;

public static class Probe {
    const int SetName = 15, ThreadClock = 3;
    const BindingFlags Declared = BindingFlags.DeclaredOnly | BindingFlags.Public | BindingFlags.NonPublic
        | BindingFlags.Static | BindingFlags.Instance;
    static readonly ConcurrentQueue<string> lines = new();
    static readonly ConcurrentDictionary<MethodBase, string> names = new();
    static int points;

    /// One call in this many is a point. With 0, none is.
    public static int Every;
    public static int Points => points;

    [DllImport("libc")] static extern int prctl(int option, string name);
    [DllImport("libc")] static extern int clock_gettime(int clock, long[] time);

    /// This thread's CPU time, in microseconds.
    public static long Now() {
        var time = new long[2];
        clock_gettime(ThreadClock, time);
        return time[0] * 1000000 + time[1] / 1000;
    }

    public static void Gate(int number) {
        Console.WriteLine($"gate {number}");
        Console.In.Read();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Here() {
        if (Every == 0 || Random.Shared.Next(Every) != 0) return 0;
        int point = Interlocked.Increment(ref points);
        lines.Enqueue($"point {point} {Describe(new StackTrace(1, true))}");
        prctl(SetName, $"p{point}");
        for (long end = Now() + 1000; Now() < end;) Thread.SpinWait(20);
        prctl(SetName, "between");
        return point;
    }

    public static void Print() {
        Every = 0;
        Console.WriteLine(string.Join('\n', lines));
        Gate(2);
    }

    /// From the root. A method that has no IL is marked with `?`, as it need not have a frame of its own.
    /// `!` marks the IL offset 0, which the runtime also gives for code that belongs to no statement.
    public static string Describe(StackTrace trace) => string.Join(';', Enumerable.Reverse(trace.GetFrames()).Select(frame => {
        var method = frame.GetMethod();
        var isExtern = method.Attributes.HasFlag(MethodAttributes.PinvokeImpl)
            || method.MethodImplementationFlags.HasFlag(MethodImplAttributes.InternalCall);
        var place = frame.GetFileName() is string file ? $" ({file}:{frame.GetFileLineNumber()})" : "";
        var isVague = place != "" && frame.GetILOffset() == 0;
        return (isExtern ? "?" : "") + names.GetOrAdd(method, Name) + place + (isVague ? "!" : "");
    }));

    static string Name(MethodBase method) {
        if (method.DeclaringType is not Type type) return method.Name;
        type = type.IsGenericType ? type.GetGenericTypeDefinition() : type;
        if (method.Name == "MoveNext" && Starter(type) is MethodBase starter) return Name(starter);
        var generic = method is MethodInfo { IsGenericMethod: true } info ? info.GetGenericMethodDefinition() : null;
        return $"{Name(type)}.{method.Name}{Parameters(generic?.GetGenericArguments() ?? Type.EmptyTypes)}";
    }

    static string Name(Type type) {
        var outer = type.DeclaringType is Type declaring ? Name(declaring) : type.Namespace;
        var own = type.GetGenericArguments().Skip(type.DeclaringType?.GetGenericArguments().Length ?? 0);
        return (outer == null ? "" : outer + ".") + type.Name.Split('`')[0] + Parameters(own.ToArray());
    }

    static string Parameters(Type[] types) => types.Length == 0 ? "" : $"<{string.Join(',', types.Select(it => it.Name))}>";

    static MethodBase Starter(Type machine) => machine.DeclaringType?.GetMethods(Declared).FirstOrDefault(method =>
        method.GetCustomAttributes<StateMachineAttribute>().Any(it => it.StateMachineType == machine));
}

/// For libraries that take no callback.
public class Printed {
    public override string ToString() => $"point {Probe.Here()}";
}

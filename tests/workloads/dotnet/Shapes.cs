// Every kind of frame. The first argument chooses what to do.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Linq.Expressions;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using System.Threading;
using System.Threading.Tasks;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

public class Cart<TItem> {
    public class Line {
        [MethodImpl(NoInlining)] public static int Price<TMoney>(TMoney money) => Probe.Here() + 1;
    }
}

public static class Points {
    [DllImport("libc")] static extern unsafe void qsort(int* items, nint count, nint size, delegate* unmanaged<int*, int*, int> compare);

    [UnmanagedCallersOnly] static unsafe int Compare(int* a, int* b) => *a - *b + Probe.Here() * 0;

    static unsafe void ThroughC() {
        var items = stackalloc int[] { 2, 1 };
        qsort(items, 2, sizeof(int), &Compare);
    }

    static async Task Fetch<TKey>(TKey key) {
        Probe.Here();
        await Task.Yield();
        Probe.Here();
    }

    static IEnumerable<int> Items() {
        yield return Probe.Here();
    }

    [MethodImpl(NoInlining)] static void Fail() => throw new InvalidOperationException();

    static void Finally() {
        try { Environment.CurrentManagedThreadId.ToString(); } finally { Probe.Here(); }
    }

    static unsafe int Allocates(int size) {
        var bytes = stackalloc byte[size];
        return Probe.Here() + bytes[size - 1];
    }

    /// Its loop is replaced on the stack before it gets to the point.
    [MethodImpl(NoInlining)]
    static long Replaced(long rounds) {
        long x = 1;
        for (long i = 0; i < rounds; i++) x = x * 31 + i + (i == rounds - 1 ? Probe.Here() : 0);
        return x;
    }

    public static void Reflected() => Probe.Here();

    static Func<int> Body(ILGenerator code, MethodInfo target, Func<Func<int>> finish) {
        code.Emit(OpCodes.Call, target);
        code.Emit(OpCodes.Ldc_I4_1);
        code.Emit(OpCodes.Add);
        code.Emit(OpCodes.Ret);
        return finish();
    }

    public static Func<int> Dynamic(string name, MethodInfo target) {
        var method = new DynamicMethod(name, typeof(int), null, true);
        return Body(method.GetILGenerator(), target, method.CreateDelegate<Func<int>>);
    }

    static Func<int> Emitted(MethodInfo target) {
        var assembly = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Made"), AssemblyBuilderAccess.Run);
        var type = assembly.DefineDynamicModule("Made").DefineType("Made.Proxy", TypeAttributes.Public);
        var method = type.DefineMethod("Forward", MethodAttributes.Public | MethodAttributes.Static, typeof(int), null);
        return Body(method.GetILGenerator(), target, () => type.CreateType().GetMethod("Forward").CreateDelegate<Func<int>>());
    }

    /// Trimmed libraries lack what the compiler makes of iterators and `async`.
    static bool Runs(Action shape) {
        try { shape(); } catch (Exception error) when (error.GetBaseException() is MissingMethodException) { return false; }
        return true;
    }

    public static void Run(int wanted) {
        var here = typeof(Probe).GetMethod("Here");
        var (dynamic, emitted) = (Dynamic("MadeAtRunTime", here), Emitted(here));
        var compiled = Expression.Lambda<Func<int>>(Expression.Negate(Expression.Call(here), null)).Compile();
        Action several = Reflected;
        several += Reflected;
        Action[] shapes = {
            () => Cart<string>.Line.Price(1.5), () => Cart<int>.Line.Price("euro"), ThroughC, Finally, several,
            () => Fetch("key").Wait(), () => Items().Sum(), () => Allocates(5000), () => Replaced(100000),
            () => dynamic(), () => emitted(), () => compiled(),
            () => typeof(Points).GetMethod("Reflected").Invoke(null, null),
            () => new List<string> { "b", "a" }.Sort((a, b) => Probe.Here()),
            () => new[] { 1 }.Select(n => Probe.Here()).OrderBy(n => n).ToList(),
            () => Task.Run(async () => { await Task.Yield(); Probe.Here(); }).Wait(),
            () => { try { Fail(); } catch (InvalidOperationException) { } },
        };
        shapes = shapes.Where(Runs).ToArray();
        Probe.Gate(1);
        Probe.Every = 1;
        while (Probe.Points < wanted) foreach (var shape in shapes) shape();
        Probe.Print();
    }
}

/// Methods so short that most samples land in a prologue, an epilogue or a stub. Each has one caller.
public static class Calls {
    interface IStep { long Take(long n); }
    class One : IStep { [MethodImpl(NoInlining)] public long Take(long n) => Leaf(n) + 1; }
    class Two : IStep { [MethodImpl(NoInlining)] public long Take(long n) => n + 2; }
    class Three : IStep { [MethodImpl(NoInlining)] public long Take(long n) => n + 3; }
    static readonly IStep[] steps = { new One(), new Two(), new Three() };
    static readonly object[] kept = new object[1];
    static readonly Func<long, long> saves = Saves;

    [MethodImpl(NoInlining)] static long Leaf(long n) => n * 3;
    [MethodImpl(NoInlining)] static long Mix(long n) => n ^ 5;
    [MethodImpl(NoInlining)] static long Dispatches(long n) => steps[0].Take(n) + steps[n % 3].Take(n);

    [MethodImpl(NoInlining)]
    static long Saves(long n) {
        long a = Mix(n), b = Mix(a), c = Mix(b), d = Mix(c), e = Mix(d);
        kept[0] = steps;
        return a * b + c * d + e * n;
    }

    [MethodImpl(NoInlining)]
    static unsafe long Grows(long n) {
        var words = stackalloc long[(int)(n & 7) + 1];
        return words[0] + n;
    }

    [MethodImpl(NoInlining)] static long Parses(long n) => long.Parse(n.ToString()) + 1;
    [MethodImpl(NoInlining)] static long Round(long n) => Dispatches(n) + saves(n) + Grows(n) + (n % 16 == 0 ? Parses(n) : 0);

    [MethodImpl(NoInlining)]
    public static long Run(int milliseconds) {
        long sum = 0;
        for (long n = 0, end = Probe.Now() + 1000L * milliseconds; n % 4096 != 0 || Probe.Now() < end; n++) sum += Round(n);
        return sum;
    }
}

/// Code that is freed, and whose addresses then go to other code. Each kind has a callee of its own.
public static class Churn {
    [MethodImpl(NoInlining)] static int Spin() { for (long end = Probe.Now() + 4000; Probe.Now() < end;) Thread.SpinWait(20); return 0; }
    [MethodImpl(NoInlining)] public static int ForEven() => Spin() + 1;
    [MethodImpl(NoInlining)] public static int ForOdd() => Spin() + 1;

    [MethodImpl(NoInlining)]
    static void Once(string kind) {
        var target = typeof(Churn).GetMethod("For" + kind);
        Points.Dynamic("Dynamic" + kind, target)();
        var context = new AssemblyLoadContext(null, true);
        using var image = File.OpenRead(Path.Combine(AppContext.BaseDirectory, kind + ".dll"));
        context.LoadFromStream(image).GetType(kind).GetMethod("Run").CreateDelegate<Func<Func<int>, int>>()(target.CreateDelegate<Func<int>>());
        context.Unload();
    }

    public static void Run(int rounds) {
        for (int round = 0; round < rounds; round++) {
            Once(round % 2 == 0 ? "Even" : "Odd");
            for (int pass = 0; pass < 3; pass++) { GC.Collect(); GC.WaitForPendingFinalizers(); }
        }
    }
}

public static class Program {
    [MethodImpl(NoInlining)] static void Naps() { Thread.Sleep(Timeout.Infinite); throw new Exception(); }

    [MethodImpl(NoInlining)] static int Length(string text) => text.Length;

    static void Disturbs() {
        for (; ; Thread.Sleep(1)) {
            GC.Collect();
            try { Length(null); } catch (NullReferenceException) { }
        }
    }

    [MethodImpl(NoInlining)]
    static int Show() {
        Console.WriteLine("stack " + Probe.Describe(new StackTrace(1, true)).Replace("!", ""));
        return 1;
    }

    /// Prints its stack, and stays on that line for good.
    static int Stay<TCount>() {
        for (int n = 0; ; n = (n == 0 ? Show() : n) | 1) { }
    }

    static IEnumerable<int> Stays(bool isDynamic) {
        Func<int> stay = Stay<string>;
        yield return (isDynamic ? Points.Dynamic("MadeAtRunTime", stay.Method) : stay)();
    }

    public static void Main(string[] arguments) {
        int amount = arguments.Length > 1 ? int.Parse(arguments[1]) : 0;
        switch (arguments[0]) {
            case "points": Points.Run(amount); break;
            case "brief": Calls.Run(amount); break;
            case "calls": Calls.Run(1); Probe.Gate(1); Calls.Run(amount); break;
            case "churn": Churn.Run(2); Probe.Gate(1); Churn.Run(amount); break;
            case "nap": new Thread(Naps) { IsBackground = true }.Start(); Probe.Gate(1); Calls.Run(amount); break;
            case "disturbed": Probe.Gate(1); new Thread(Disturbs) { IsBackground = true }.Start(); Calls.Run(amount); break;
            case "trimmed": Points.Dynamic("MadeAtRunTime", new Func<int>(Stay<string>).Method)(); break;
            case "stay" or "dynamic": foreach (var _ in Stays(arguments[0] == "dynamic")) { } break;
        }
    }
}

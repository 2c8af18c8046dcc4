# PowerShell is the smallest package that has both .NET and a C# compiler.
Add-Type -CompilerOptions '-optimize' @'
using System;
using System.Runtime.CompilerServices;

public static class Hot {
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Inner(long n) {
        long x = 1;
        for (long i = 0; i < n; i++) x = x * 31 + (x >> 7) + i;
        return x;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Outer(long n) => Inner(n) + 1;

    public static void Run() {
        Console.WriteLine("gate 1");
        Console.In.Read();
        for (int round = 0; round < 600; round++) Outer(1000000);
        Console.WriteLine("gate 2");
        Console.In.Read();
    }
}
'@
[Hot]::Run()

// Warms up, and then burns the given milliseconds of CPU time between two gates.
public class Hot {
    static volatile long sink;

    // So short that most of its samples fall in its prologue and epilogue.
    static long inner(long x) {
        return x * 31 + (x >> 7);
    }

    static long outer(long n) {
        long x = 1;
        for (long i = 0; i < n; i++) x = inner(x + i);
        return x;
    }

    static void burn(long milliseconds) {
        for (long end = Work.cpu() + milliseconds; Work.cpu() < end; ) sink = outer(1_000_000);
    }

    static void gate(int number) throws Exception {
        System.out.println("gate " + number);
        System.in.read();
    }

    public static void main(String[] arguments) throws Exception {
        for (int round = 0; round < 50_000; round++) sink = outer(100);
        burn(100);
        gate(1);
        burn(Long.parseLong(arguments[0]));
        gate(2);
    }
}

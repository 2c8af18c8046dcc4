import java.util.function.LongUnaryOperator;

/** Each kind of frame, for the given CPU time in milliseconds. The tests know these lines. */
public class Shapes {
    static long budget;

    static long inner(long n) {
        long sum = 0;
        for (long i = 0; i < n; i++) sum = sum * 31 + (i ^ sum >>> 7);
        return sum;
    }

    static long middle(long n) {
        return inner(n) + 1;
    }

    static void outer() {
        for (long end = Work.cpu() + budget; Work.cpu() < end; )
            for (int i = 0; i < 200; i++) Work.sink = middle(2000);
    }

    static void lambda() {
        LongUnaryOperator applied = n -> inLambda(n);
        for (long end = Work.cpu() + budget; Work.cpu() < end; ) Work.sink = applied.applyAsLong(100_000);
    }

    static long inLambda(long n) {
        return inner(n);
    }

    static void copies() {
        byte[] from = new byte[1 << 18], to = new byte[1 << 18];
        for (long end = Work.cpu() + budget; Work.cpu() < end; )
            for (int i = 0; i < 2000; i++) copy(from, to, i == 0 ? from.length : 4000);
    }

    static void copy(byte[] from, byte[] to, int length) {
        System.arraycopy(from, 0, to, 0, length);
    }

    static native void inC(long milliseconds);

    static void calledBack() {
        for (long end = Work.cpu() + budget; Work.cpu() < end; ) Work.sink = inner(100_000);
    }

    static class Base { long value() { return 1; } }
    static class Late extends Base { long value() { return 2; } }
    static volatile int round;

    /** Its code counts on Base having no subclass, and is given up while it waits for `invalidate`. */
    static long optimistic(Base base) {
        long value = base.value();
        invalidate();
        return value + base.value();
    }

    static void invalidate() {
        if (round++ != 300_000) return;
        Work.sink = new Late().value();
        afterwards();
    }

    static void afterwards() {
        for (long end = Work.cpu() + budget; Work.cpu() < end; ) Work.sink = inner(100_000);
    }

    static void recurse(int depth) {
        if (depth > 0) recurse(depth - 1);
        else deepest();
    }

    static void deepest() {
        for (long end = Work.cpu() + budget; Work.cpu() < end; ) Work.sink = inner(100_000);
    }

    public static void main(String[] args) throws Exception {
        budget = Long.parseLong(args[0]);
        System.load(args[1]);
        Work.gate();
        outer();
        lambda();
        copies();
        inC(budget);
        Base base = new Base();
        for (int i = 0; i <= 300_000; i++) Work.sink = optimistic(base);
        Thread thread = new Thread(() -> recurse(300), "a worker with a long name, n\u00b0 \u4e03");
        thread.start();
        thread.join();
    }
}

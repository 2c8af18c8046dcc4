import java.util.concurrent.*;

/** Virtual threads that yield far down their stacks, and then run there and on their way back. */
public class Virtual {
    static long inner(long n) {
        long sum = 0;
        for (long i = 0; i < n; i++) sum = sum * 31 + (i ^ sum >>> 7);
        return sum;
    }

    static void descend(int depth, long a, long b, long c, long d, long e, long f, long g) {
        if (depth > 0) descend(depth - 1, g, a, b, c, d, e, f);
        else bottom();
        if (depth == 100) halfway();
    }

    static void bottom() {
        for (int i = 0; i < 3; i++) {
            Thread.yield();
            Work.sink = inner(30_000);
        }
    }

    static void halfway() {
        Work.sink = inner(30_000);
    }

    static void request() {
        descend(200, 1, 2, 3, 4, 5, 6, 7);
    }

    public static void main(String[] args) throws Exception {
        ExecutorService threads = (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
        Work.gate();
        for (int round = 0; round < Integer.parseInt(args[0]); round++) {
            Future<?>[] all = new Future<?>[8];
            for (int i = 0; i < all.length; i++) all[i] = threads.submit(() -> request());
            for (Future<?> one : all) one.get();
        }
    }
}

import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** What the workloads share: see workload.h. */
public class Work {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static volatile long sink;

    /** The milliseconds that this thread has run. */
    static long cpu() {
        return THREADS.getCurrentThreadCpuTime() / 1_000_000;
    }

    static void gate() {
        if (System.getenv("GATED") == null) return;
        System.out.println("gate 1");
        try {
            System.in.read();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}

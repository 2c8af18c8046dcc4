// Works under Pyroscope's agent, with one method for each type of profile, and then waits.
import io.pyroscope.labels.v2.LabelsSet;
import io.pyroscope.labels.v2.Pyroscope;
import java.lang.management.ManagementFactory;

public class Shop {
    static final Object LOCK = new Object();
    static volatile Object sink;

    static long cpuTime() {
        return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
    }

    static void burn() {
        for (long end = cpuTime() + 1_000_000_000L; cpuTime() < end; ) {
            for (int i = 0; i < 100_000; i++) sink = LOCK;
        }
    }

    static void allocate() throws Exception {
        for (int i = 0; i < 8; i++) {
            sink = new byte[16 << 20];
            Thread.sleep(150);
        }
    }

    static void contend() {
        synchronized (LOCK) {
            sink = null;
        }
    }

    public static void main(String[] words) throws Exception {
        Pyroscope.LabelsWrapper.run(new LabelsSet("step", "checkout"), Shop::burn);
        // The agent misses what happens while it starts a new recording, so these are spread out.
        allocate();
        for (int i = 0; i < 10; i++) {
            Thread waiter = new Thread(Shop::contend);
            synchronized (LOCK) {
                waiter.start();
                while (waiter.getState() != Thread.State.BLOCKED) Thread.sleep(1);
                Thread.sleep(100);
            }
            waiter.join();
        }
        System.out.println("done");
        Thread.sleep(3_600_000);
    }
}

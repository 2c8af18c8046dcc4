import java.net.*;
import java.util.concurrent.locks.LockSupport;

/** Threads that wait in the VM, in Java's own locks and in a native method. */
public class Waits {
    static final Object LOCK = new Object();

    static void sleeps() throws Exception { Thread.sleep(1_000_000); }
    static void parks() { while (true) LockSupport.park(); }
    static void blocks() { synchronized (LOCK) { Work.sink++; } }
    static void accepts() throws Exception { new ServerSocket(0, 1, InetAddress.getLoopbackAddress()).accept(); }

    interface Job { void run() throws Exception; }

    static void start(String name, Job job) {
        Thread thread = new Thread(() -> { try { job.run(); } catch (Exception error) { throw new Error(error); } }, name);
        thread.setDaemon(true);
        thread.start();
    }

    public static void main(String[] args) throws Exception {
        synchronized (LOCK) {
            start("the thread that accepts", Waits::accepts);
            start("the thread that sleeps", Waits::sleeps);
            start("the thread that parks", Waits::parks);
            start("the thread that blocks", Waits::blocks);
            Thread.sleep(300);
            Work.gate();
        }
    }
}

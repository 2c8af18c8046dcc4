/**
 * Prints the VM's backtrace at points inside javac, and stays there for a while. The frames above
 * `probe` spell the point's number in binary.
 */
public class Probe {
    static int points;

    static void probe() {
        StringBuilder text = new StringBuilder("point " + points + " ");
        StackTraceElement[] frames = new Throwable().getStackTrace();
        for (int i = frames.length - 1; i > 0; i--) {
            StackTraceElement frame = frames[i];
            text.append(frame.getClassName() + "." + frame.getMethodName() + " " + frame.getLineNumber() + ";");
        }
        System.out.println(text);
        spell(points++ | 1 << 16);
    }

    static void spell(int digits) {
        if (digits == 1) stay();
        else if (digits % 2 == 0) zero(digits / 2);
        else one(digits / 2);
    }

    static void zero(int digits) { spell(digits); }
    static void one(int digits) { spell(digits); }

    static void stay() {
        for (long end = Work.THREADS.getCurrentThreadCpuTime() + 1_000_000; Work.THREADS.getCurrentThreadCpuTime() < end; )
            for (int i = 0; i < 1000; i++) Work.sink++;
    }

    public static void main(String[] args) throws Exception {
        Work.gate();
        for (int seed = 0; points < Integer.parseInt(args[0]); seed++)
            Compile.once(seed, 60, warning -> probe());
        System.out.println("done");
        Work.gate();
    }
}

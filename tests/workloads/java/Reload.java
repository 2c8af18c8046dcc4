import java.io.*;
import java.util.function.LongUnaryOperator;

/**
 * Loads, runs and drops classes that differ only in the name of one method. `callA` runs only those
 * whose method is `nameA`, and so on.
 */
public class Reload {
    public static class Plugin implements LongUnaryOperator {
        public long applyAsLong(long n) { return nameX(n); }

        static long nameX(long n) {
            long sum = 0;
            for (long i = 0; i < n; i++) sum = sum * 31 + (i ^ sum >>> 7);
            return sum;
        }
    }

    static LongUnaryOperator load(byte[] original, char letter) throws Exception {
        byte[] bytes = new String(original, "ISO-8859-1").replace("nameX", "name" + letter).getBytes("ISO-8859-1");
        return (LongUnaryOperator) new ClassLoader() {
            Class<?> define() { return defineClass(null, bytes, 0, bytes.length); }
        }.define().getConstructor().newInstance();
    }

    static void run(LongUnaryOperator plugin) {
        for (long end = Work.cpu() + 15; Work.cpu() < end; )
            for (int i = 0; i < 100; i++) Work.sink = plugin.applyAsLong(200);
    }

    static void callA(byte[] bytes) throws Exception { run(load(bytes, 'A')); }
    static void callB(byte[] bytes) throws Exception { run(load(bytes, 'B')); }
    static void callC(byte[] bytes) throws Exception { run(load(bytes, 'C')); }

    public static void main(String[] args) throws Exception {
        InputStream file = Reload.class.getResourceAsStream("Reload$Plugin.class");
        byte[] bytes = new byte[file.available()];
        new DataInputStream(file).readFully(bytes);
        Work.gate();
        for (int round = 0; round < 45; round++) {
            if (round % 3 == 0) callA(bytes);
            else if (round % 3 == 1) callB(bytes);
            else callC(bytes);
            System.gc();
        }
        System.out.println("unloaded " + java.lang.management.ManagementFactory.getClassLoadingMXBean().getUnloadedClassCount());
    }
}

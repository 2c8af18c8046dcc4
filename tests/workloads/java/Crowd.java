import java.io.*;
import java.util.function.LongUnaryOperator;

/** Loads 20,000 classes, and runs each in turn for good. */
public class Crowd extends ClassLoader {
    public static class Member00000 implements LongUnaryOperator {
        public long applyAsLong(long n) {
            long sum = 0;
            for (long i = 0; i < n; i++) sum = sum * 31 + (i ^ sum >>> 7);
            return sum;
        }
    }

    public static void main(String[] args) throws Exception {
        InputStream file = Crowd.class.getResourceAsStream("Crowd$Member00000.class");
        byte[] bytes = new byte[file.available()];
        new DataInputStream(file).readFully(bytes);
        Crowd loader = new Crowd();
        LongUnaryOperator[] all = new LongUnaryOperator[20_000];
        for (int i = 0; i < all.length; i++) {
            byte[] own = new String(bytes, "ISO-8859-1").replace("00000", String.format("%05d", i + 1)).getBytes("ISO-8859-1");
            all[i] = (LongUnaryOperator) loader.defineClass(null, own, 0, own.length).getConstructor().newInstance();
        }
        System.out.println("loaded");
        while (true) for (LongUnaryOperator one : all) Work.sink = one.applyAsLong(20_000);
    }
}

// As reuse.c. An array's header takes 16 of its bytes.
import java.util.ArrayList;

public class Reuse {
    static final int MIB = 1 << 20;
    static final ArrayList<byte[]> held = new ArrayList<>();
    static int size;

    static int scratch(int bytes) {
        var taken = new ArrayList<byte[]>();
        for (int n = 0; n < bytes / size; n++) taken.add(new byte[size - 16]);
        return taken.size();
    }

    static void leak(int bytes) {
        for (int n = 0; n < bytes / size; n++) held.add(new byte[size - 16]);
    }

    public static void main(String[] words) throws Exception {
        size = Integer.parseInt(words[1]);
        if (words[0].equals("after")) scratch(64 * MIB);
        for (int round = 0; round < 64; round++) {
            if (words[0].equals("beside")) scratch(10 * MIB);
            leak(MIB);
        }
        System.out.println("done");
        System.in.read();
    }
}

/** Copies arrays whose types have to be checked, over return addresses that earlier calls have left. */
public class Copies {
    static void copy(Object[] from) {
        System.arraycopy(from, 0, new Comparable<?>[1], 0, 1);
        System.arraycopy(from, 0, new CharSequence[1], 0, 1);
    }

    static void decoy(int depth) { if (depth > 0) decoy(depth - 1); }

    static void round() {
        decoy(3);
        copy(new String[] {"a"});
    }

    static void burn(long milliseconds) {
        for (long end = Work.cpu() + milliseconds; Work.cpu() < end; )
            for (int i = 0; i < 10_000; i++) round();
    }

    public static void main(String[] args) {
        burn(100);
        Work.gate();
        burn(Long.parseLong(args[0]));
    }
}

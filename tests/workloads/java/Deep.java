/** Spins for good under 60 Java frames, all but the first of them compiled. */
public class Deep {
    static void bottom() {
        for (int i = 0; i < 20_000; i++) Work.sink = i;
    }

    static void descend(int depth) {
        if (depth > 0) descend(depth - 1);
        else bottom();
        Work.sink = depth;
    }

    public static void main(String[] args) {
        while (true) descend(57);
    }
}

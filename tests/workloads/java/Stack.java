import java.util.*;

/** Prints its own stack once its callers are compiled, and stays on that line for good. */
public class Stack {
    static volatile long rounds;
    static volatile boolean isShown;

    static void show() {
        StringJoiner text = new StringJoiner(";", "stack ", "");
        StackTraceElement[] frames = new Throwable().getStackTrace();
        for (int i = frames.length - 1; i > 0; i--) {
            String type = frames[i].getClassName(), folder = type.substring(0, type.lastIndexOf('.') + 1).replace('.', '/');
            text.add(type + "." + frames[i].getMethodName() + " (" + folder + frames[i].getFileName() + ":" + frames[i].getLineNumber() + ")");
        }
        System.out.println(text);
        isShown = true;
    }

    static void stay(long last) {
        while (rounds++ >= last) if (!isShown) show();
    }

    static class ByPrice implements Comparator<Integer> {
        public int compare(Integer a, Integer b) {
            stay(50_000);
            return a - b;
        }
    }

    static void price(List<Integer> items) {
        items.sort(new ByPrice());
    }

    public static void main(String[] args) {
        while (true) price(Arrays.asList(1, 2));
    }
}

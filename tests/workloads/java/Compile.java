import java.net.URI;
import java.io.*;
import java.util.*;
import javax.tools.*;

/** Has javac compile generated sources in memory, for the given CPU time in milliseconds. */
public class Compile {
    static String expression(Random random, int depth) {
        if (depth == 0) return new String[] {"n", "old()", "list.size()", "7"}[random.nextInt(4)];
        String inner = expression(random, depth - 1), other = expression(random, random.nextInt(depth));
        switch (random.nextInt(5)) {
            case 0: return "(" + inner + " + " + other + ")";
            case 1: return "Math.max(" + inner + ", " + other + ")";
            case 2: return "(n > 3 ? " + inner + " : " + other + ")";
            case 3: return "((java.util.function.IntSupplier) () -> " + inner + ").getAsInt()";
            default: return "new int[] {" + inner + "}[0]";
        }
    }

    /** Each call of `old` is a warning, which javac reports from deep inside its analysis. */
    static void once(int seed, DiagnosticListener<JavaFileObject> listener) throws IOException {
        Random random = new Random(seed);
        StringBuilder text = new StringBuilder("class Old { @Deprecated static int old() { return 1; } }\n");
        text.append("class Generated extends Old {\n");
        for (int i = 0; i < 12; i++) {
            text.append("int m" + i + "(int n, java.util.List<String> list) { for (String s : list) { if (s.isEmpty()) return ");
            text.append(expression(random, 5) + "; } return 0; }\n");
        }
        text.append("}\n");
        JavaFileObject source = new SimpleJavaFileObject(URI.create("mem:/Generated.java"), JavaFileObject.Kind.SOURCE) {
            public CharSequence getCharContent(boolean lenient) { return text; }
        };
        JavaCompiler javac = ToolProvider.getSystemJavaCompiler();
        if (files == null) files = new ForwardingJavaFileManager<JavaFileManager>(javac.getStandardFileManager(null, null, null)) {
            public JavaFileObject getJavaFileForOutput(Location at, String name, JavaFileObject.Kind kind, FileObject near) {
                return new SimpleJavaFileObject(URI.create("mem:/out.class"), kind) {
                    public OutputStream openOutputStream() { return new ByteArrayOutputStream(); }
                };
            }
        };
        List<String> options = Arrays.asList("-Xlint:deprecation", "-proc:none");
        if (!javac.getTask(null, files, listener, options, null, Arrays.asList(source)).call()) throw new Error("it did not compile");
    }

    static JavaFileManager files;

    public static void main(String[] args) throws IOException {
        Work.gate();
        long end = Work.cpu() + Long.parseLong(args[0]);
        for (int seed = 0; Work.cpu() < end; seed++) once(seed, warning -> {});
    }
}

// A plug-in that is loaded and unloaded. It differs from its sibling only in its name.
public static class Even {
    public static int Run(System.Func<int> work) => work() + 1;
}

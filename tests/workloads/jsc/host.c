// Embeds JavaScriptCore. A script calls C, which calls the script again.
// Flags: -Wl,--no-as-needed -l:libjavascriptcoregtk-4.0.so.18
#include <stdio.h>

typedef const void *Ref;
Ref JSGlobalContextCreate(Ref), JSContextGetGlobalObject(Ref), JSStringCreateWithUTF8CString(const char *);
Ref JSObjectMakeFunctionWithCallback(Ref, Ref, void *), JSObjectCallAsFunction(Ref, Ref, Ref, size_t, Ref *, Ref *);
Ref JSEvaluateScript(Ref, Ref, Ref, Ref, int, Ref *);
void JSObjectSetProperty(Ref, Ref, Ref, Ref, unsigned, Ref *);

static const char SCRIPT[] = "function inner() {\n"
                             "  let x = 1;\n"
                             "  for (let i = 0; i < 1e5; i++) x = (x * 31 + i) % 1009;\n"
                             "  return x;\n"
                             "}\n"
                             "function outer() {\n"
                             "  for (;;) relay(inner);\n"
                             "}\n"
                             "outer();\n";

static Ref relay_in_c(Ref context, Ref function, Ref self, size_t count, Ref *arguments, Ref *error) {
  Ref volatile result = JSObjectCallAsFunction(context, arguments[0], NULL, 0, NULL, error);
  return result;
}

int main(void) {
  Ref context = JSGlobalContextCreate(NULL), name = JSStringCreateWithUTF8CString("relay");
  Ref relay = JSObjectMakeFunctionWithCallback(context, name, relay_in_c);
  JSObjectSetProperty(context, JSContextGetGlobalObject(context), name, relay, 0, NULL);
  puts("running");
  fflush(stdout);
  JSEvaluateScript(context, JSStringCreateWithUTF8CString(SCRIPT), NULL, JSStringCreateWithUTF8CString("page.js"), 101, NULL);
}

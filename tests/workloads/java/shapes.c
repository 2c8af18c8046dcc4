// The native half of Shapes.java.
// Flags: -shared -fPIC
#include <jni.h>

#include "../workload.h"

FRAME void spin_in_c(long ms) { BURN(ms); }

JNIEXPORT void JNICALL Java_Shapes_inC(JNIEnv *env, jclass shapes, jlong ms) {
    spin_in_c(ms);
    (*env)->CallStaticVoidMethod(env, shapes, (*env)->GetStaticMethodID(env, shapes, "calledBack", "()V"));
}

// Interrupts JavaScript at many points. At each it prints V8's stack and spins under a thread name.
// Flags: -shared -fPIC -std=c++20 -pthread
#include <node.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <string>
#include <thread>
#include "../workload.h"

static int points, wanted;
static sem_t done;
static std::string lines;

extern "C" FRAME void probe(v8::Isolate *isolate, void *) {
    v8::HandleScope scope(isolate);
    auto trace = v8::StackTrace::CurrentStackTrace(isolate, 2000);
    auto text = [&](v8::Local<v8::String> value) {
        return value.IsEmpty() ? "" : std::string(*v8::String::Utf8Value(isolate, value));
    };
    std::string point = std::to_string(++points);
    lines += "point " + point + " ";
    for (int depth = trace->GetFrameCount(); depth--;) {
        auto frame = trace->GetFrame(isolate, depth);
        std::string name = text(frame->GetFunctionName());
        lines += (name.empty() ? "(anonymous)" : name) + " (" + text(frame->GetScriptName()) + ":" +
                 std::to_string(frame->GetLineNumber()) + ":" + std::to_string(frame->GetColumn()) + (depth ? ");" : ")");
    }
    lines += "\n";
    prctl(PR_SET_NAME, ("p" + point).c_str());
    FOR_CPU_MS(1) for (int i = 0; i < 10000; i++) __asm__ volatile("");
    prctl(PR_SET_NAME, "between");
    sem_post(&done);
}

static void start(const v8::FunctionCallbackInfo<v8::Value> &call) {
    wanted = call[0].As<v8::Int32>()->Value();
    sem_init(&done, 0, 0);
    std::thread([isolate = call.GetIsolate()] {
        for (int i = 0; i < wanted; i++) {
            usleep(100 + rand() % 1500);
            isolate->RequestInterrupt(probe, nullptr);
            sem_wait(&done);
        }
    }).detach();
}

// The printed stacks, once all points have been passed.
static void result(const v8::FunctionCallbackInfo<v8::Value> &call) {
    if (points == wanted) call.GetReturnValue().Set(v8::String::NewFromUtf8(call.GetIsolate(), lines.c_str()).ToLocalChecked());
}

NODE_MODULE_INIT() {
    NODE_SET_METHOD(exports, "start", start);
    NODE_SET_METHOD(exports, "result", result);
}

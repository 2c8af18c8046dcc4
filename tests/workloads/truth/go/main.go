// Runs a third-party program, and at many points prints its stack and spins under a thread name.
//
// The program's packages are compiled with -d=libfuzzer, so that each comparison calls a hook.
package main

import (
	"bufio"
	"fmt"
	"io"
	"math/rand"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/evanw/esbuild/pkg/api"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/yuin/goldmark"
)

var (
	due   atomic.Bool
	lines = make(chan string)
	point int
)

func rename(name string) {
	bytes := append([]byte(name), 0)
	syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_NAME, uintptr(unsafe.Pointer(&bytes[0])), 0)
}

//go:noinline
func probe() {
	if !due.Load() || !due.CompareAndSwap(true, false) {
		return
	}
	callers := make([]uintptr, 1000)
	var names []string
	// This skips Callers and probe.
	for frames, more := runtime.CallersFrames(callers[:runtime.Callers(2, callers)]), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		names = append(names, fmt.Sprintf("%s (%s:%d)", frame.Function, frame.File, frame.Line))
	}
	slices.Reverse(names)
	point++
	runtime.LockOSThread()
	rename(fmt.Sprint("p", point))
	for start := time.Now(); time.Since(start) < time.Millisecond; {
		for range 20000 {
		}
	}
	rename("between")
	runtime.UnlockOSThread()
	lines <- fmt.Sprint("point ", point, " ", strings.Join(names, ";"))
}

func server() func() {
	router := chi.NewRouter()
	router.Use(middleware.RequestID, middleware.Recoverer, middleware.NoCache)
	router.Post("/render/{name}", func(response http.ResponseWriter, request *http.Request) {
		text, _ := io.ReadAll(request.Body)
		goldmark.Convert(text, response)
	})
	url := httptest.NewServer(router).URL + "/render/page"
	page := strings.Repeat("# Title\n\n> *one* [two](x) `three`\n\n- a\n  - **b**\n\n", 20)
	return func() {
		response, err := http.Post(url, "text/markdown", strings.NewReader(page))
		if err != nil {
			panic(err)
		}
		io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}

func compiler() func() {
	source := strings.Repeat("{ class A<T> { async f({ a, ...b }: any) { for (const c of b) await a?.(`${c}`) } } }", 50)
	options := api.TransformOptions{Loader: api.LoaderTS, Target: api.ES2015, MinifySyntax: true, MinifyIdentifiers: true}
	return func() { api.Transform(source, options) }
}

func main() {
	work := map[string]func() func(){"chi": server, "esbuild": compiler}[os.Args[1]]()
	wanted, _ := strconv.Atoi(os.Args[2])
	fmt.Println("gate 1")
	bufio.NewReader(os.Stdin).ReadByte()
	go func() {
		for {
			work()
		}
	}()
	for range wanted {
		time.Sleep(time.Duration(100+rand.Intn(500)) * time.Microsecond)
		due.Store(true)
		fmt.Println(<-lines)
	}
}

// Writes its own profiles into the folder named, each both as a protocol buffer and as legacy text.
package main

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"sync"
	"time"
)

var kept [][]byte
var lock sync.Mutex

//go:noinline
func hoard() { kept = append(kept, make([]byte, 1<<16)) }

func inlined(forever chan int) { park(forever) }

//go:noinline
func park(forever chan int) { <-forever }

//go:noinline
func contend(done *sync.WaitGroup) {
	for i := 0; i < 50; i++ {
		lock.Lock()
		time.Sleep(200 * time.Microsecond)
		lock.Unlock()
	}
	done.Done()
}

func main() {
	runtime.SetBlockProfileRate(1)
	runtime.SetMutexProfileFraction(2)
	forever := make(chan int)
	for i := 0; i < 3; i++ {
		go pprof.Do(context.Background(), pprof.Labels("tenant", "blue"), func(context.Context) { inlined(forever) })
	}
	kept = make([][]byte, 0, 500)
	for i := 0; i < 500; i++ {
		hoard()
	}
	var done sync.WaitGroup
	done.Add(8)
	for i := 0; i < 8; i++ {
		go contend(&done)
	}
	done.Wait()
	runtime.GC()
	runtime.GC()
	debug.SetGCPercent(-1)

	for _, name := range []string{"goroutine", "heap", "block", "mutex"} {
		for level, extension := range []string{".pb", ".txt"} {
			file, err := os.Create(filepath.Join(os.Args[1], name+extension))
			if err != nil {
				panic(err)
			}
			pprof.Lookup(name).WriteTo(file, level)
		}
	}
}

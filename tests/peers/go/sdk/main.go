// sdk URL: works under Pyroscope's SDK, with one function for each type of profile, until it is killed.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/grafana/pyroscope-go"
)

var kept [][]byte

func cpuTime() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func burn() {
	for end := cpuTime() + 1e9; cpuTime() < end; {
		for i := 0; i < 1e6; i++ {
		}
	}
}

// Each of these is larger than the sampling rate by far, so all are counted.
func keep() {
	for range 4 {
		kept = append(kept, make([]byte, 16<<20))
	}
}

func hold(lock *sync.Mutex) {
	time.Sleep(300 * time.Millisecond)
	lock.Unlock()
}

func contend() {
	var lock sync.Mutex
	lock.Lock()
	go hold(&lock)
	lock.Lock()
}

func park() { select {} }

func main() {
	runtime.SetMutexProfileFraction(1)
	runtime.SetBlockProfileRate(1)
	for range 7 {
		go park()
	}
	_, err := pyroscope.Start(pyroscope.Config{
		ApplicationName: "shop",
		ServerAddress:   os.Args[1],
		Tags:            map[string]string{"region": "eu"},
		UploadRate:      500 * time.Millisecond,
		ProfileTypes: append(pyroscope.DefaultProfileTypes, pyroscope.ProfileGoroutines,
			pyroscope.ProfileMutexCount, pyroscope.ProfileMutexDuration,
			pyroscope.ProfileBlockCount, pyroscope.ProfileBlockDuration),
	})
	if err != nil {
		log.Fatal(err)
	}
	keep()
	contend()
	pyroscope.TagWrapper(context.Background(), pyroscope.Labels("step", "checkout"), func(context.Context) { burn() })
	fmt.Println("done")
	time.Sleep(time.Hour)
}

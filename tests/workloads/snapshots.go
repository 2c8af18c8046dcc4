// Holds 65 MiB and waits on a channel. Writes two heap profiles and two block profiles to the folder named.
package main

import (
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"time"
)

var held []byte

//go:noinline
func hold() { held = make([]byte, 65<<20) }

//go:noinline
func wait() {
	done := make(chan bool)
	time.AfterFunc(300*time.Millisecond, func() { close(done) })
	<-done
}

func write(profile, name string) {
	file, err := os.Create(filepath.Join(os.Args[1], name))
	if err != nil {
		panic(err)
	}
	if err := pprof.Lookup(profile).WriteTo(file, 0); err != nil {
		panic(err)
	}
	file.Close()
}

func main() {
	runtime.SetBlockProfileRate(1)
	// At this rate nothing else is sampled, and so nothing is estimated.
	runtime.MemProfileRate = 1
	hold()
	runtime.MemProfileRate = 0
	wait()
	for _, number := range []string{"1", "2"} {
		runtime.GC()
		write("heap", "heap"+number)
		write("block", "block"+number)
	}
}

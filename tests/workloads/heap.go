// Fills Go's heap. "compare FILE" writes its own heap profile, which then stays as it is.
// "leak" keeps 128 MiB beside a function that takes ten times as much, and "endless" never stops.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"time"
)

var (
	held    []any
	garbage []byte
)

func gate(number int) {
	if os.Getenv("GATED") != "" {
		fmt.Println("gate", number)
		os.Stdin.Read(make([]byte, 1))
	}
}

func filled(size int) []byte {
	bytes := make([]byte, size)
	for at := 0; at < size; at += 4096 {
		bytes[at] = 1
	}
	return bytes
}

//go:noinline
func leak(size int) { held = append(held, filled(size)) }

//go:noinline
func scratch(size int) { garbage = filled(size) }

//go:noinline
func descend(depth int) {
	if depth == 0 {
		leak(4 << 20)
		return
	}
	descend(depth - 1)
}

//go:noinline
func index[K comparable](key func(int) K) {
	all := map[K]int{}
	for n := range 50_000 {
		all[key(n)] = n
	}
	held = append(held, all)
}

func compare(path string) {
	done := make(chan bool)
	go func() {
		index(func(n int) string { return fmt.Sprint("key ", n) })
		done <- true
	}()
	<-done
	descend(200)
	for round := range 30 {
		for n := range 300 {
			leak(100 + n*7)
			scratch(20_000)
		}
		// Its child shares this heap for a moment, and must not be counted.
		if round%10 == 0 {
			exec.Command("true").Run()
		}
		time.Sleep(50 * time.Millisecond)
	}
	debug.SetGCPercent(-1)
	runtime.GC()
	file, err := os.Create(path)
	if err == nil {
		err = pprof.Lookup("heap").WriteTo(file, 0)
	}
	if err != nil {
		panic(err)
	}
}

func main() {
	gate(1)
	switch os.Args[1] {
	case "compare":
		compare(os.Args[2])
	case "leak":
		for range 64 {
			for range 10 {
				scratch(2 << 20)
			}
			leak(2 << 20)
		}
		garbage = nil
	case "endless":
		for {
			leak(1 << 20)
			time.Sleep(20 * time.Millisecond)
		}
	}
	gate(2)
}

// As reuse.c.
package main

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"strconv"
)

const MiB = 1 << 20

var (
	size int
	held [][]byte
)

//go:noinline
func scratch(total int) int {
	var taken [][]byte
	for range total / size {
		taken = append(taken, bytes.Repeat([]byte{'s'}, size))
	}
	return len(taken)
}

//go:noinline
func leak(total int) {
	for range total / size {
		held = append(held, bytes.Repeat([]byte{'l'}, size))
	}
}

func main() {
	// Without a use of the heap profile, the linker switches it off.
	runtime.MemProfile(nil, false)
	size, _ = strconv.Atoi(os.Args[2])
	if os.Args[1] == "after" {
		scratch(64 * MiB)
	}
	for range 64 {
		if os.Args[1] == "beside" {
			scratch(10 * MiB)
		}
		leak(MiB)
	}
	fmt.Println("done")
	os.Stdin.Read(make([]byte, 1))
}

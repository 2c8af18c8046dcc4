// The same as leak.c.
package main

import (
	"fmt"
	"runtime/debug"
)

const size = 4 << 20

var kept [][]byte
var last []byte

//go:noinline
func leak() {
	for range size / 4096 {
		block := make([]byte, 4096)
		block[0] = 1
		kept = append(kept, block)
	}
}

//go:noinline
func scratch() {
	last = make([]byte, 10*size)
	for at := 0; at < len(last); at += 4096 {
		last[at] = 1
	}
	last = nil
	// The runtime would take minutes to give the pages back.
	debug.FreeOSMemory()
}

func gate(number int) {
	fmt.Println("gate", number)
	fmt.Scanln()
}

func main() {
	gate(1)
	for range 8 {
		scratch()
		leak()
	}
	gate(2)
}

// Holds 128 MiB. Nothing in it can read the heap profile, so the linker switches that off.
package main

import "os"

var held []byte

func gate(line string) {
	os.Stdout.WriteString(line)
	os.Stdin.Read(make([]byte, 1))
}

//go:noinline
func hold() {
	held = make([]byte, 128<<20)
	for at := 0; at < len(held); at += 4096 {
		held[at] = 1
	}
}

func main() {
	gate("gate 1\n")
	hold()
	gate("gate 2\n")
}

// The compiler inlines leaf and middle into outer.
package main

import "time"

var sink uint64

func leaf(state uint64) uint64 {
	for i := uint64(0); i < 100000; i++ {
		state = state*6364136223846793005 + i
	}
	return state
}

func middle(state uint64) uint64 { return leaf(state) + 1 }

//go:noinline
func outer() { sink = middle(sink) }

func main() {
	for round := 0; round < 3000; round++ {
		outer()
	}
	time.Sleep(time.Millisecond)
}

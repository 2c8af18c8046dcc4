// Burns in main.main;main.outer;main.inner.
package main

import "syscall"

var total int

func cpuMilliseconds() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() / 1e6
}

//go:noinline
func inner() {
	for i := 0; i < 1000000; i++ { total += i } // The hot line.
}

//go:noinline
func outer() {
	for cpuMilliseconds() < 700 {
		inner()
	}
}

func main() {
	outer()
}

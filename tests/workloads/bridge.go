// Burns in C, called from main.main;main.outer.
package main

/*
#include <time.h>

__attribute__((noipa)) static void in_c(void) {
	while (clock() < 700000) for (int i = 0; i < 300000; i++) __asm__ volatile("");
}
*/
import "C"

//go:noinline
func outer() {
	C.in_c()
}

func main() {
	outer()
}

// Calls, from one hot place, a function that is too large to inline unless a profile says so.
package main

import "syscall"

var total uint64

func scramble(x uint64) uint64 {
	x = (x ^ x>>7) * 1001
	x = (x ^ x>>8) * 1003
	x = (x ^ x>>9) * 1005
	x = (x ^ x>>10) * 1007
	x = (x ^ x>>11) * 1009
	x = (x ^ x>>12) * 1011
	x = (x ^ x>>13) * 1013
	x = (x ^ x>>14) * 1015
	x = (x ^ x>>15) * 1017
	x = (x ^ x>>16) * 1019
	x = (x ^ x>>17) * 1021
	x = (x ^ x>>18) * 1023
	x = (x ^ x>>19) * 1025
	x = (x ^ x>>20) * 1027
	return x
}

func main() {
	syscall.Write(1, []byte("gate 1\n"))
	syscall.Read(0, make([]byte, 1))
	for i := uint64(0); i < 30000000; i++ {
		total = scramble(total + i)
	}
}

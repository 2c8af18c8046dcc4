// Two goroutines with pprof labels take turns on one thread, beside work that has none.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
)

var sink uint64

//go:noinline
func spin() {
	for i := uint64(0); i < 1_000_000; i++ {
		sink = sink*31 + i
	}
	runtime.Gosched()
}

//go:noinline
func small() { spin() }

//go:noinline
func large() { spin() }

//go:noinline
func unlabelled() { spin() }

func main() {
	runtime.GOMAXPROCS(1)
	rounds, _ := strconv.Atoi(os.Args[1])
	if os.Getenv("GATED") != "" {
		fmt.Println("gate 1")
		bufio.NewReader(os.Stdin).ReadString('\n')
	}
	many := []string{"tenant", "zürich", "sql", strings.Repeat("x", 300), "state", "mine"}
	for n := 0; n < 9; n++ {
		many = append(many, fmt.Sprint("key", n), fmt.Sprint(n))
	}
	var group sync.WaitGroup
	start := func(work func(), labels ...string) {
		group.Add(1)
		go pprof.Do(context.Background(), pprof.Labels(labels...), func(context.Context) {
			for n := 0; n < rounds; n++ {
				work()
			}
			group.Done()
		})
	}
	start(small, "tenant", "acme", "span_id", "b7ad6b7169203331")
	start(large, many...)
	for n := 0; n < rounds; n++ {
		unlabelled()
	}
	group.Wait()
}

// Parks goroutines in many ways, and prints what Go's own goroutine profile and dump say of them.
//
// With "crowd" it parks 100,000, and with "restless" they keep changing their stacks.
package main

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

var never = make(chan int)

type account struct{ sync.Mutex }

func (a *account) withdraw(int) { a.Lock() }

func inlined() { <-never }

//go:noinline
func receive() { inlined() }

func choose(other chan int) {
	select {
	case <-never:
	case other <- 1:
	}
}

func inKernel() {
	var pipe [2]int
	syscall.Pipe(pipe[:])
	for {
		syscall.Read(pipe[0], make([]byte, 1))
	}
}

//go:noinline
func descend(depth int, bottom func()) {
	var room [100]int
	if depth == 0 {
		bottom()
	} else {
		room[depth] = 1
		descend(depth-room[depth%50], bottom)
	}
}

//go:noinline
func spin() {
	for {
	}
}

func park() {
	held, group := &account{}, &sync.WaitGroup{}
	held.Lock()
	group.Add(1)
	for n := 0; n < 3; n++ {
		go held.withdraw(n)
	}
	go receive()
	go choose(make(chan int))
	go func() { group.Wait() }()
	go func() { time.Sleep(time.Hour) }()
	go descend(20, receive)
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	go func() { listener.Accept() }()
	go inKernel()
	go spin()
}

func report() {
	var dump string
	for strings.Count(dump, "[runnable]")+strings.Count(dump, "[running]") != 2 {
		time.Sleep(20 * time.Millisecond)
		buffer := make([]byte, 1<<20)
		dump = string(buffer[:runtime.Stack(buffer, true)])
	}
	created := regexp.MustCompile(`(?s)^goroutine \d+ \[([^\],]*).*created by (\S+).*\t(\S+)`)
	for _, text := range strings.Split(dump, "\n\n") {
		if parts := created.FindStringSubmatch(text); parts != nil {
			fmt.Printf("created %s|[created by %s] (%s)\n", parts[1], parts[2], parts[3])
		}
	}
	records := make([]runtime.StackRecord, 100)
	count, _ := runtime.GoroutineProfile(records)
	for _, record := range records[:count] {
		var names []string
		for frames, more := runtime.CallersFrames(record.Stack()), true; more; {
			var frame runtime.Frame
			if frame, more = frames.Next(); frame.Function != "runtime.goexit" {
				names = append(names, fmt.Sprintf("%s (%s:%d)", frame.Function, frame.File, frame.Line))
			}
		}
		slices.Reverse(names)
		fmt.Println("expect", strings.Join(names, ";"))
	}
}

func many() { <-never }
func few()  { <-never }

//go:noinline
func north(turn chan int) { descend(40, func() { northEnd(turn) }) }

//go:noinline
func northEnd(turn chan int) { turn <- <-turn }

//go:noinline
func south(turn chan int) { southEnd(turn) }

//go:noinline
func southEnd(turn chan int) { turn <- <-turn }

func wander(turn chan int) {
	for {
		north(turn)
		south(turn)
	}
}

func main() {
	switch os.Args[1] {
	case "crowd":
		go inKernel()
		for n := 0; n < 25_000; n++ {
			go many()
			go many()
			go many()
			go few()
		}
	case "restless":
		turn := make(chan int)
		for n := 0; n < 4; n++ {
			go wander(turn)
		}
		turn <- 1
		go func() {
			for range time.Tick(5 * time.Millisecond) {
				runtime.GC()
			}
		}()
	default:
		park()
		report()
	}
	fmt.Println("ready")
	os.Stdin.Read(make([]byte, 1))
}

// An HTTP server whose requests queue for one mutex, beside many goroutines that have nothing to do.
package main

import (
	"net/http"
	"os"
	"runtime/pprof"
	"sync"
	"time"
)

var lock sync.Mutex

func post(writer http.ResponseWriter, request *http.Request) {
	pprof.SetGoroutineLabels(pprof.WithLabels(request.Context(), pprof.Labels("endpoint", "/entries")))
	lock.Lock() // the queue
	defer lock.Unlock()
	time.Sleep(5 * time.Millisecond)
	writer.Write([]byte("posted\n"))
}

func mailer(letters chan string) {
	for letter := range letters {
		println(letter)
	}
}

func main() {
	letters := make(chan string)
	for range 200 {
		go mailer(letters)
	}
	http.HandleFunc("/", post)
	panic(http.ListenAndServe("127.0.0.1:"+os.Args[1], nil))
}

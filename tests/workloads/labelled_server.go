// An HTTP server that gives each request pprof labels.
package main

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"runtime/pprof"
)

type item struct {
	Name  string
	Price int
}

func serve(out http.ResponseWriter, request *http.Request) {
	labels := pprof.Labels("endpoint", request.URL.Path, "tenant", "acme")
	pprof.Do(request.Context(), labels, func(context.Context) {
		items := make([]item, 500)
		for n := range items {
			items[n] = item{"item", n}
		}
		json.NewEncoder(out).Encode(items)
	})
}

func main() {
	panic(http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(serve)))
}

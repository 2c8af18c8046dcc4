// server ADDRESS: answers HTTP with JSON, making plenty of garbage.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
	"strconv"
)

func squares(response http.ResponseWriter, _ *http.Request) {
	table := map[string]int{}
	for n := 0; n < 100; n++ {
		table[strconv.Itoa(n)] = n * n
	}
	json.NewEncoder(response).Encode(table)
}

func main() {
	log.Fatal(http.ListenAndServe(os.Args[1], http.HandlerFunc(squares)))
}

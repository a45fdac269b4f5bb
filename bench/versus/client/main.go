// Asks a Filter about each program of a file in turn, as a fuzzer's loop would.
//
// Usage: client URL CLASSIFIER FILE.jsonl
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"time"

	"syzencoder.example/syzencoder"
)

func main() {
	options := syzencoder.DefaultOptions()
	options.Timeout = time.Minute
	filter, err := syzencoder.NewFilter(&syzencoder.Client{URL: os.Args[1]}, os.Args[2], options)
	if err != nil {
		log.Fatal(err)
	}
	file, err := os.Open(os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	for lines := json.NewDecoder(file); lines.More(); {
		var record struct{ Program string }
		if err := lines.Decode(&record); err != nil {
			log.Fatal(err)
		}
		if err := filter.Decide(context.Background(), []byte(record.Program)).Err; err != nil {
			log.Fatal(err)
		}
	}
}

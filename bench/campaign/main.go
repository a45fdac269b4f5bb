// Replay plays a fuzzer's part, from a recorded campaign. bench/replay builds and runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

const usage = `Usage: bench/replay --campaign DIR [OPTION]... [-- DAEMON FLAG...]

Each row starts a daemon on loopback, with an empty state, and prints Markdown.

  first    seconds from the 20th positive to a classifier
  round    seconds for a round on --examples examples
  latency  of predictions at --rate, with and without training
  quality  what is skipped and found, beside finetune; a busy machine does not change it
  drift    the same, and what is reported, when the labels change as with a new kernel
  soak     memory and descriptors over --soak

`

type bench struct {
	ctx         context.Context
	build       string
	model       string
	daemonFlags []string
	scratch     string
	campaign

	stride   int
	explore  float64
	picture  string
	examples int
	rate     float64
	soakFor  time.Duration
	soakRate float64
}

var rows = map[string]func(*bench) error{
	"first":   (*bench).first,
	"round":   (*bench).round,
	"latency": (*bench).latency,
	"quality": (*bench).quality,
	"drift":   (*bench).drift,
	"soak":    (*bench).soak,
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("replay: ")
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	var b bench
	folder := flag.String("campaign", "", "a `folder` with executions.jsonl.xz and targets.json")
	chosen := flag.String("rows", "first,round,latency", "a `list` of rows")
	targets := flag.String("targets", "", "a `list` of functions, in place of targets.json")
	most := flag.Int("programs", 0, "read only so many; 0 reads all")
	flag.StringVar(&b.build, "build", "build", "the `folder` that has the programs")
	flag.StringVar(&b.model, "model", "scout", "a `name` or a folder")
	flag.IntVar(&b.stride, "stride", 500, "quality, drift: the most programs between two waits for the rounds")
	flag.Float64Var(&b.explore, "explore", 1, "quality, drift: the `share` of skipped programs to run and report")
	flag.StringVar(&b.picture, "picture", "", "quality: an SVG `file` to write")
	flag.IntVar(&b.examples, "examples", 10000, "round: how many")
	flag.Float64Var(&b.rate, "rate", 500, "latency: programs a second")
	flag.DurationVar(&b.soakFor, "soak", 20*time.Minute, "soak: how long")
	flag.Float64Var(&b.soakRate, "soak-rate", 50, "soak: programs a second")
	flag.Usage = func() {
		fmt.Fprint(flag.CommandLine.Output(), usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	b.daemonFlags = flag.Args()

	if *folder == "" {
		return fmt.Errorf("--campaign is missing")
	}
	if b.stride < 1 || b.examples < 1 || !(b.rate > 0 && b.soakRate > 0) || b.soakFor < time.Second {
		return fmt.Errorf("counts and rates must be above 0, and --soak at least 1s")
	}
	for _, name := range strings.Split(*chosen, ",") {
		if rows[name] == nil {
			return fmt.Errorf("there is no row %q", name)
		}
	}
	if b.campaign, err = readCampaign(*folder, *targets, *most); err != nil {
		return err
	}
	if b.scratch, err = os.MkdirTemp("", "replay"); err != nil {
		return err
	}
	defer os.RemoveAll(b.scratch)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b.ctx = ctx

	fmt.Printf("%d programs, %d targets, %s\n", len(b.programs), len(b.targets), b.model)
	for _, name := range strings.Split(*chosen, ",") {
		start := time.Now()
		fmt.Printf("\n## %s\n\n", name)
		if err := rows[name](&b); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		log.Printf("%s took %.0f s", name, time.Since(start).Seconds())
	}
	return nil
}

func printHead(columns ...string) {
	fmt.Printf("| %s |\n|---|%s\n", strings.Join(columns, " | "), strings.Repeat("---:|", len(columns)-1))
}

func (b *bench) sleepUntil(moment time.Time) error {
	select {
	case <-time.After(time.Until(moment)):
		return nil
	case <-b.ctx.Done():
		return b.ctx.Err()
	}
}

func min(a, b int) int {
	if a < b {
		return a
	}
	return b
}

package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const soakSamples = 20

// With the defaults, filling up would take the whole soak, and hide a leak.
var soakFlags = []string{"--state-mb", "16", "--round-examples", "1000", "--cache-mb", "8"}

var residentLine = regexp.MustCompile(`VmRSS:\s+(\d+) kB`)

// soak goes round and round the campaign, and predicts and reports each program for one target after
// another. A last call makes every program new, to the store and to the cache.
func (b *bench) soak() error {
	return b.withDaemon(soakFlags, func(d *daemon) error {
		for _, t := range d.targets {
			if _, err := d.filter(t, 1); err != nil {
				return err
			}
		}
		printHead("Minute", "Programs", "Examples kept", "Rounds", "Memory, MiB", "Sockets",
			"Other descriptors", "Threads", "State, MiB")
		start, steps := time.Now(), 1+int(d.soakRate*d.soakFor.Seconds())/soakSamples
		for sample := 0; sample < soakSamples; sample++ {
			err := d.openLoop(steps, d.soakRate, func(i int, _ time.Time) error { return d.playNew(sample*steps + i) })
			if err == nil {
				err = d.printUsage(time.Since(start), (sample+1)*steps)
			}
			if err != nil {
				return err
			}
		}
		for _, filter := range d.filters {
			if err := d.flush(filter); err != nil {
				return err
			}
		}
		return nil
	})
}

func (d *daemon) playNew(serial int) error {
	turn := serial % len(d.targets)
	example := d.example(d.targets[turn], serial%len(d.programs))
	example.Program += fmt.Sprintf("syz_soak$n%d()\n", serial)
	decision := d.filters[turn].Decide(d.ctx, []byte(example.Program))
	d.filters[turn].Report(example)
	return unexpected(decision)
}

func (d *daemon) printUsage(elapsed time.Duration, programs int) error {
	var examples, rounds int
	for _, t := range d.targets {
		status, _ := d.client.Status(d.ctx, t.function) // it may have no examples yet
		examples, rounds = examples+status.Examples, rounds+status.Promotions+status.Rejections
	}
	process := fmt.Sprintf("/proc/%d/", d.process.Pid)
	status, _ := os.ReadFile(process + "status")
	resident := residentLine.FindSubmatch(status)
	if resident == nil {
		return fmt.Errorf("%sstatus does not give the resident memory", process)
	}
	kilobytes, _ := strconv.ParseFloat(string(resident[1]), 64)
	descriptors, err := os.ReadDir(process + "fd")
	if err != nil {
		return err
	}
	sockets := 0 // these follow the client's pool of connections
	for _, descriptor := range descriptors {
		if link, _ := os.Readlink(process + "fd/" + descriptor.Name()); strings.HasPrefix(link, "socket:") {
			sockets++
		}
	}
	threads, err := os.ReadDir(process + "task")
	if err != nil {
		return err
	}
	fmt.Printf("| %.1f | %d | %d | %d | %.1f | %d | %d | %d | %.1f |\n", elapsed.Minutes(), programs, examples, rounds,
		kilobytes/1024, sockets, len(descriptors)-sockets, len(threads), float64(folderSize(d.path("state")))/(1<<20))
	return nil
}

// folderSize passes over files that go while it looks.
func folderSize(folder string) (size int64) {
	filepath.Walk(folder, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Size()
		}
		return nil
	})
	return size
}

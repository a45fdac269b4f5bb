package main

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"syzencoder.example/syzencoder"
)

const poll = 10 * time.Millisecond

var readyLine = regexp.MustCompile(`(?s)listening on (\S+:\d+).*ready after`)

type daemon struct {
	*bench
	client  *syzencoder.Client
	process *os.Process
	folder  string
	exited  chan error
	filters []*syzencoder.Filter
}

// withDaemon runs work against a new daemon, which must then exit cleanly.
func (b *bench) withDaemon(flags []string, work func(*daemon) error) error {
	folder, err := os.MkdirTemp(b.scratch, "daemon")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)

	d := &daemon{bench: b, client: &syzencoder.Client{}, folder: folder, exited: make(chan error, 1)}
	if err := d.start(flags); err != nil {
		return err
	}
	if err = d.waitUntilReady(); err == nil {
		err = work(d)
	}
	if exit := d.stop(); exit != nil {
		return fmt.Errorf("the daemon ended with %w:\n%s", exit, d.log())
	}
	return err
}

func (d *daemon) path(name string) string {
	return filepath.Join(d.folder, name)
}

func (d *daemon) start(flags []string) error {
	key := make([]byte, 16)
	if _, err := rand.Read(key); err != nil {
		return err
	}
	d.client.Key = hex.EncodeToString(key)
	if err := os.WriteFile(d.path("key"), []byte(d.client.Key), 0o600); err != nil {
		return err
	}
	log, err := os.Create(d.path("log"))
	if err != nil {
		return err
	}
	defer log.Close()

	command := exec.Command(filepath.Join(d.build, "syzencoderd"), "--config", os.DevNull,
		"--listen", "127.0.0.1:0", "--model", d.model, "--state-dir", d.path("state"),
		"--admin-key-file", d.path("key"))
	command.Args = append(append(command.Args, flags...), d.daemonFlags...)
	command.Stderr = log
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return err
	}
	d.process = command.Process
	go func() { d.exited <- command.Wait() }()
	return nil
}

func (d *daemon) log() string {
	text, _ := os.ReadFile(d.path("log"))
	return string(text)
}

// cpuSeconds is the daemon's user and system time so far, which a busy machine changes little.
func (d *daemon) cpuSeconds() (seconds float64) {
	const userTime, ticksPerSecond = 13, 100
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", d.process.Pid))
	fields := strings.Fields(string(stat))
	for i := userTime; i < min(userTime+2, len(fields)); i++ {
		ticks, _ := strconv.ParseFloat(fields[i], 64)
		seconds += ticks / ticksPerSecond
	}
	return seconds
}

// nap waits a moment, and fails if the daemon has gone.
func (d *daemon) nap() error {
	if len(d.exited) > 0 {
		return errors.New("the daemon has exited")
	}
	return d.sleepUntil(time.Now().Add(poll))
}

func (d *daemon) waitUntilReady() error {
	for {
		if match := readyLine.FindStringSubmatch(d.log()); match != nil {
			d.client.URL = "http://" + match[1]
			return nil
		}
		if err := d.nap(); err != nil {
			return err
		}
	}
}

func (d *daemon) stop() error {
	ended, cancel := context.WithCancel(d.ctx)
	cancel()
	for _, filter := range d.filters {
		filter.Close(ended)
	}
	d.process.Signal(syscall.SIGTERM)
	return <-d.exited
}

// filter has the client's defaults, but waits for every prediction, so that a slow one shows, and has
// room for a campaign's examples at once.
func (d *daemon) filter(t target, explore float64) (*syzencoder.Filter, error) {
	options := syzencoder.DefaultOptions()
	options.Waypoints, options.Explore = []string{t.function}, explore
	options.Timeout, options.QueueBytes = time.Hour, 1<<30
	filter, err := syzencoder.NewFilter(d.client, t.function, options)
	if err == nil {
		d.filters = append(d.filters, filter)
	}
	return filter, err
}

// flush fails if the filter has lost any example.
func (d *daemon) flush(filter *syzencoder.Filter) error {
	ctx, cancel := context.WithTimeout(d.ctx, 5*time.Minute)
	defer cancel()
	if err := filter.Flush(ctx); err != nil {
		return err
	}
	if stats := filter.Stats(); stats.Dropped+stats.Refused > 0 {
		return fmt.Errorf("examples were lost: %+v", stats)
	}
	return nil
}

// settle waits until no round is due or under way.
func (d *daemon) settle(t target) (syzencoder.Status, error) {
	for {
		status, err := d.client.Status(d.ctx, t.function)
		if err != nil || status.State != "training" {
			return status, err
		}
		if err := d.nap(); err != nil {
			return status, err
		}
	}
}

// unexpected is the decision's error, unless that only says that no classifier serves yet.
func unexpected(decision syzencoder.Decision) error {
	var reply *syzencoder.Error
	if errors.As(decision.Err, &reply) && reply.Status == http.StatusNotFound {
		return nil
	}
	return decision.Err
}

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"syzencoder.example/syzencoder"
)

// A campaign has programs in the order in which they ran, and whole-program labels.
type campaign struct {
	programs []string
	targets  []target
}

type target struct {
	function string
	reached  []bool // by each program
}

func (c campaign) example(t target, index int) syzencoder.Example {
	example := syzencoder.Example{Program: c.programs[index]}
	if t.reached[index] {
		example.Label = 1
	}
	return example
}

// split is where the last 30% start.
func (c campaign) split() int {
	return len(c.programs) * 7 / 10
}

// through counts the programs up to the nth positive, or is 0 if there are fewer.
func (t target) through(nth int) int {
	for index, reached := range t.reached {
		if reached {
			if nth--; nth == 0 {
				return index + 1
			}
		}
	}
	return 0
}

func readCampaign(folder, list string, most int) (c campaign, err error) {
	functions := strings.Split(list, ",")
	if list == "" {
		text, err := os.ReadFile(filepath.Join(folder, "targets.json"))
		if err != nil {
			return c, err
		}
		if json.Unmarshal(text, &functions) != nil || len(functions) == 0 {
			return c, fmt.Errorf("targets.json must be a list of functions")
		}
	}
	for _, function := range functions {
		c.targets = append(c.targets, target{function: function})
	}
	if err := c.readExecutions(filepath.Join(folder, "executions.jsonl.xz"), most); err != nil {
		return c, err
	}
	for _, t := range c.targets {
		if t.through(enoughPositives) == 0 {
			return c, fmt.Errorf("fewer than %d programs reach %s", enoughPositives, t.function)
		}
	}
	return c, nil
}

func (c *campaign) readExecutions(path string, most int) error {
	xz := exec.Command("xz", "--decompress", "--stdout", "--", path)
	xz.Stderr = os.Stderr
	lines, err := xz.StdoutPipe()
	if err != nil {
		return err
	}
	if err := xz.Start(); err != nil {
		return err
	}
	defer xz.Process.Kill()

	for decoder := json.NewDecoder(lines); decoder.More(); {
		var execution struct {
			Program       string
			CallFunctions json.RawMessage `json:"call_functions"`
		}
		if err := decoder.Decode(&execution); err != nil {
			return fmt.Errorf("%s: program %d: %w", path, len(c.programs), err)
		}
		c.programs = append(c.programs, execution.Program)
		for i, t := range c.targets {
			reached := bytes.Contains(execution.CallFunctions, []byte(strconv.Quote(t.function)))
			c.targets[i].reached = append(t.reached, reached)
		}
		if len(c.programs) == most {
			return nil
		}
	}
	if err := xz.Wait(); err != nil {
		return fmt.Errorf("xz: %w", err)
	}
	return nil
}

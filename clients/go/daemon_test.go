package syzencoder

// These tests need a real daemon, and tests/clients/test_go_client.py starts one.

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"testing"
)

func daemon(t *testing.T) *Client {
	if os.Getenv("DAEMON_URL") == "" {
		t.Skip("DAEMON_URL is not set")
	}
	return &Client{URL: os.Getenv("DAEMON_URL"), Key: os.Getenv("DAEMON_KEY")}
}

func codeOf(err error) string {
	var reply *Error
	if !errors.As(err, &reply) {
		return fmt.Sprint(err)
	}
	return reply.Code
}

func TestDaemonAgreesWithPyTorchAroundBadPrograms(t *testing.T) {
	filter := newFilter(t, daemon(t), "stage1", patientOptions())
	var reference struct {
		Program   string
		Reachable float64
	}
	if err := json.Unmarshal([]byte(os.Getenv("DAEMON_REFERENCE")), &reference); err != nil {
		t.Fatal(err)
	}
	programs := make([]string, 100)
	for i := range programs {
		if i%10 != 0 {
			programs[i] = reference.Program
		}
	}
	for i, decision := range decideAtOnce(filter, programs) {
		equal(t, decision.Run, true)
		if programs[i] == "" {
			equal(t, codeOf(decision.Err), "invalid_request")
		} else if math.Abs(decision.Prediction.Probabilities["Reachable"]-reference.Reachable) > 1e-4 {
			t.Errorf("got %+v, want %v", decision, reference.Reachable)
		}
	}
}

func TestDaemonLearnsWhatToSkip(t *testing.T) {
	client, options := daemon(t), patientOptions()
	options.Waypoints = []string{"do_pipe2"}
	filter := newFilter(t, client, "pipes", options)
	miss, hit := "close(0x%x)\nsync()\n", "close(0x%x)\npipe2(0x0, 0x0)\n"
	decide := func(format string) Decision {
		return filter.Decide(background, []byte(fmt.Sprintf(format, 1000)))
	}

	before := decide(miss)
	equal(t, before.Run, true)
	equal(t, codeOf(before.Err), "not_found")

	for i := 0; i < 200; i++ {
		example := Example{Program: fmt.Sprintf(miss, i)}
		if i%5 == 0 {
			example = Example{Program: fmt.Sprintf(hit, i), Label: 1, CallLabels: []int{0, 1}}
		}
		filter.Report(example)
		if i == 100 {
			filter.Report(Example{Program: "# no call"})
			filter.Report(Example{Program: "sync()", Label: 2})
		}
	}
	equal(t, filter.Flush(background), nil)
	equal(t, filter.Stats(), Stats{Decided: 1, Failed: 1, Reported: 200, Refused: 2})

	var status Status
	waitUntil(t, func() bool {
		status, _ = client.Status(background, "pipes")
		return status.State == "idle"
	})
	equal(t, status.Examples, 200)
	equal(t, decide(miss).Run, false)
	equal(t, decide(hit).Run, true)
	equal(t, decide(hit).Prediction.Label, "Reachable")
	equal(t, decide(hit).Prediction.Version, status.Version)

	again := []Example{{Program: fmt.Sprintf(miss, 1)}}
	receipt, err := client.Submit(background, "pipes", nil, again)
	equal(t, err, nil)
	equal(t, receipt, Receipt{Accepted: 1, Total: 200})
}

func TestDaemonRefusesAWrongKey(t *testing.T) {
	client, options := daemon(t), patientOptions()
	client.Key = "wrong"
	var heard []string
	options.OnError = func(err error) { heard = append(heard, codeOf(err)) }
	filter := newFilter(t, client, "stage1", options)

	equal(t, filter.Decide(background, []byte("sync()")).Run, true)
	filter.Report(Example{Program: "sync()"})
	equal(t, filter.Close(background), nil)
	equal(t, filter.Stats(), Stats{Decided: 1, Failed: 1, Refused: 1})
	equal(t, heard, []string{"invalid_api_key"})
}

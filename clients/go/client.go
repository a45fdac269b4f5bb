// Package syzencoder is a client of syzencoderd, a daemon that predicts whether a syzkaller program
// will reach a target in the kernel.
//
// A fuzzer wants a [Filter], which never blocks its loop for long and never fails. A [Client] makes
// one request at a call, and leaves failures to its caller.
package syzencoder

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const maxReplyBytes = 64 << 20

var defaultHTTP = &http.Client{Transport: &http.Transport{
	Proxy:               http.ProxyFromEnvironment,
	MaxIdleConnsPerHost: 64,               // with the default of 2, most goroutines would dial anew
	IdleConnTimeout:     20 * time.Second, // less than the daemon's --header-seconds
}}

// From this many bytes, JSON would double what a program costs the daemon, so it goes as plain text.
const largeProgram = 16 << 10

// A Client talks to one daemon. It is safe for concurrent use.
type Client struct {
	URL  string       // such as "http://localhost:8470"
	Key  string       // the API key, if any, or its file's text; examples need the admin key
	HTTP *http.Client // nil for a default that keeps its connections
}

// An Error is a reply other than 200.
type Error struct {
	Status     int
	Code       string // such as "not_found"; empty if a proxy answered
	Message    string
	Param      string        // the field at fault; empty if there is no one such
	RetryAfter time.Duration // zero if the reply did not say
}

func (e *Error) Error() string {
	return fmt.Sprintf("syzencoder: %d: %s", e.Status, e.Message)
}

// A Prediction is what a classifier says of one program.
type Prediction struct {
	Probabilities map[string]float64 `json:"probabilities"`
	Label         string             `json:"label"`     // the likeliest
	Skip          bool               `json:"skip"`      // a fuzzer may leave the program out
	Version       string             `json:"version"`   // of the classifier
	Truncated     bool               `json:"truncated"` // some of the program was not read
}

// Classify returns a prediction for each program, in order. One refused program fails them all.
func (c *Client) Classify(ctx context.Context, classifier string, programs []string) ([]Prediction, error) {
	var reply struct{ Results []Prediction }
	var err error
	if len(programs) == 1 && len(programs[0]) >= largeProgram {
		path := "/v1/classify?classifier=" + url.QueryEscape(classifier)
		err = c.send(ctx, http.MethodPost, path, "text/plain", strings.NewReader(programs[0]), &reply)
	} else {
		request := map[string]any{"classifier": classifier, "programs": programs}
		err = c.do(ctx, http.MethodPost, "/v1/classify", request, &reply)
	}
	if err != nil {
		return nil, err
	}
	if len(reply.Results) != len(programs) {
		return nil, fmt.Errorf("syzencoder: %d results for %d programs", len(reply.Results), len(programs))
	}
	return reply.Results, nil
}

// An Example is a program that ran, and how far it came.
type Example struct {
	Program string `json:"program"`
	// Label is 0 for a miss, and else the number of the deepest waypoint that the program reached.
	// With only a target, that is 1.
	Label int `json:"label"`
	// CallLabels is optional, and has the same for each call. It teaches more than Label alone.
	CallLabels []int `json:"call_labels,omitempty"`
	// Weight is how many programs this one stands for; 0 is as 1. [Filter.Report] sets it for a
	// program that ran only to explore.
	Weight float64 `json:"weight,omitempty"`
}

// A Receipt says that examples are on the daemon's disk.
type Receipt struct {
	Accepted int `json:"accepted"`
	Total    int `json:"total"` // distinct programs that the classifier now has
}

// Submit stores all of the examples, or none. Sending one twice is harmless.
//
// The waypoints are kernel functions, with the target last. They are optional, but let a classifier
// start from what the model knows of those functions.
func (c *Client) Submit(ctx context.Context, classifier string, waypoints []string, examples []Example) (Receipt, error) {
	request := map[string]any{"examples": examples}
	if len(waypoints) > 0 {
		request["reach"] = waypoints
	}
	var receipt Receipt
	err := c.do(ctx, http.MethodPost, classifierPath(classifier)+"/examples", request, &receipt)
	return receipt, err
}

// A Status says how a classifier's learning goes.
type Status struct {
	Version    string `json:"version"`    // empty until one serves
	Examples   int    `json:"examples"`   // distinct programs
	Promotions int    `json:"promotions"` // rounds whose candidate came to serve
	Rejections int    `json:"rejections"`
	State      string `json:"state"` // "waiting", "training" or "idle"
	Reason     string `json:"reason"`

	SkipSuspended bool     `json:"skip_suspended"` // it fails on the newest examples, and skips nothing
	Metrics       *Metrics `json:"metrics"`        // on the newest examples; nil if there are none
}

// Metrics say how well a classifier tells the programs that reach a waypoint from the rest.
type Metrics struct {
	AveragePrecision float64 `json:"average_precision"`
	Skip             struct {
		Share  float64 `json:"share"`  // of all programs
		Recall float64 `json:"recall"` // the share of reaching programs that it lets through
	} `json:"skip"`
}

// Status fails with a 404 if the name has neither examples nor a classifier.
func (c *Client) Status(ctx context.Context, classifier string) (Status, error) {
	var status Status
	err := c.do(ctx, http.MethodGet, classifierPath(classifier), nil, &status)
	return status, err
}

func classifierPath(name string) string {
	return "/v1/classifiers/" + url.PathEscape(name)
}

func (c *Client) do(ctx context.Context, method, path string, fields map[string]any, result any) error {
	var body bytes.Buffer
	if fields != nil {
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false) // programs are full of &, < and >
		if err := encoder.Encode(fields); err != nil {
			return err
		}
	}
	return c.send(ctx, method, path, "application/json", &body, result)
}

func (c *Client) send(ctx context.Context, method, path, contentType string, body io.Reader, result any) error {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(c.URL, "/")+path, body)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", contentType)
	if key := strings.TrimSpace(c.Key); key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}

	client := c.HTTP
	if client == nil {
		client = defaultHTTP
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return readError(response, reply)
	}
	if err := json.Unmarshal(reply, result); err != nil {
		return fmt.Errorf("syzencoder: the reply to %s: %w", path, err)
	}
	return nil
}

func readError(response *http.Response, body []byte) *Error {
	failure := &Error{Status: response.StatusCode, Message: http.StatusText(response.StatusCode)}
	var reply struct {
		Error struct{ Code, Message, Param string }
	}
	if json.Unmarshal(body, &reply) == nil && reply.Error.Message != "" {
		failure.Code, failure.Message, failure.Param = reply.Error.Code, reply.Error.Message, reply.Error.Param
	}
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16); err == nil {
		failure.RetryAfter = time.Duration(seconds) * time.Second
	}
	return failure
}

// isTemporary is true of a daemon that is away, slow, busy or out of disk.
func isTemporary(err error) bool {
	var reply *Error
	if !errors.As(err, &reply) {
		return err != nil
	}
	return reply.Status == http.StatusRequestTimeout || reply.Status == http.StatusTooManyRequests ||
		reply.Status >= http.StatusInternalServerError
}

// isRefusal is true if a part of the batch may be at fault, so that the rest is worth sending again:
// the batch is too large, or the reply blames one of the params.
func isRefusal(err error, params ...string) bool {
	var reply *Error
	if !errors.As(err, &reply) {
		return false
	}
	for _, param := range params {
		if reply.Status == http.StatusBadRequest && reply.Param == param {
			return true
		}
	}
	return reply.Status == http.StatusRequestEntityTooLarge
}

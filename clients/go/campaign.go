package syzencoder

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
)

// Unfinished is the errno of a call that blocked, or never began.
const Unfinished = 999

// An Execution is a program that ran. Each list has a number for each of its calls.
type Execution struct {
	Program string `json:"program"`
	New     []int  `json:"new"` // points of coverage that nothing had reached before
	Errno   []int  `json:"errno"`
}

// Learn teaches a campaign all of the executions, or none. The first of them start it.
func (c *Client) Learn(ctx context.Context, campaign string, executions []Execution) error {
	request := map[string]any{"executions": executions}
	return c.do(ctx, http.MethodPost, campaignPath(campaign)+"/executions", request, &struct{}{})
}

// A Choice is what a campaign says of one program.
type Choice struct {
	Score float64 `json:"score"` // higher if it is likelier to find new coverage for its cost
	Run   bool    `json:"run"`
}

// Choose returns a choice for each program, in order. The cost is that of drawing and scoring a
// program, as a share of that of running one, or 0 if it is not known.
func (c *Client) Choose(ctx context.Context, campaign string, programs []string, cost float64) ([]Choice, error) {
	request := map[string]any{"programs": programs}
	if cost > 0 {
		request["cost"] = cost
	}
	var reply struct{ Results []Choice }
	if err := c.do(ctx, http.MethodPost, campaignPath(campaign)+"/choose", request, &reply); err != nil {
		return nil, err
	}
	if len(reply.Results) != len(programs) {
		return nil, fmt.Errorf("syzencoder: %d results for %d programs", len(reply.Results), len(programs))
	}
	return reply.Results, nil
}

func campaignPath(name string) string {
	return "/v1/campaigns/" + url.PathEscape(name)
}

package main

import (
	"bytes"
	"fmt"
	"math"
)

// The plot's edges, in pixels, and how many points a curve has.
const (
	left, right, top, bottom = 56.0, 690.0, 34.0, 294.0
	points                   = 50
)

type canvas struct {
	bytes.Buffer
	programs int
}

func (c *canvas) x(program int) float64 {
	return left + (right-left)*float64(program)/float64(c.programs)
}

func (c *canvas) y(share float64) float64 {
	return bottom - (bottom-top)*share
}

func (c *canvas) text(x, y float64, anchor, colour, text string) {
	fmt.Fprintf(c, `<text x="%.0f" y="%.0f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, colour, text)
}

func (c *canvas) line(x1, y1, x2, y2 float64, colour string) {
	fmt.Fprintf(c, `<path d="M%.0f %.0fL%.0f %.0f" stroke="%s"/>`+"\n", x1, y1, x2, y2, colour)
}

func (c *canvas) axes(split int) {
	const ink = "#444"
	for percent := 0; percent <= 100; percent += 10 {
		y := c.y(float64(percent) / 100)
		c.line(left, y, right, y, "#e8e8e8")
		if percent%20 == 0 {
			c.text(left-8, y+4, "end", ink, fmt.Sprintf("%d%%", percent))
		}
	}
	step := 2 * int(math.Pow(10, math.Floor(math.Log10(float64(c.programs)/4))))
	for program := 0; program <= c.programs; program += step {
		c.line(c.x(program), bottom, c.x(program), bottom+4, ink)
		c.text(c.x(program), bottom+18, "middle", ink, fmt.Sprint(program))
	}
	c.text((left+right)/2, bottom+38, "middle", ink, "programs, in the order in which they ran")
	c.line(c.x(split), top-20, c.x(split), bottom, "#888")
	c.text(c.x(split)-8, top-10, "end", ink, "first 70%")
	c.text(c.x(split)+8, top-10, "start", ink, "last 30%")
}

// curve pools the targets' outcomes in each of its windows. Its name stands `rise` above its end.
func (c *canvas) curve(outcomes [][]outcome, among, wanted func(outcome) bool, name, colour string, rise float64) {
	y := bottom
	fmt.Fprintf(c, `<polyline fill="none" stroke="%s" stroke-width="2" points="`, colour)
	for point := 0; point < points; point++ {
		start, end := c.programs*point/points, c.programs*(point+1)/points
		var window []outcome
		for _, ofTarget := range outcomes {
			window = append(window, ofTarget[start:end]...)
		}
		if value := share(window, among, wanted); !math.IsNaN(value) {
			y = c.y(value)
			fmt.Fprintf(c, "%.1f,%.1f ", c.x((start+end)/2), y)
		}
	}
	c.WriteString("\"/>\n")
	c.text(right+6, y+4-rise, "start", colour, name)
}

// draw makes an SVG picture of the share skipped and the recall over time.
func draw(outcomes [][]outcome, split int) []byte {
	c := canvas{programs: len(outcomes[0])}
	c.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" width="760" height="344" viewBox="0 0 760 344" ` +
		`font-family="sans-serif" font-size="13">` + "\n" + `<rect width="760" height="344" fill="#fff"/>` + "\n")
	c.axes(split)
	c.curve(outcomes, all, skipped, "skipped", "#0072b2", -7)
	c.curve(outcomes, positive, kept, "recall", "#d55e00", 7)
	c.WriteString("</svg>\n")
	return c.Bytes()
}

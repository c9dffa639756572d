package logfile

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"

	"github.com/proa-project/proa/internal/runtime"
)

// Await blocks until the log goes past a position or will grow no more, and
// reports whether it may still grow.
type Await func(ctx context.Context, past Position) (open bool, err error)

// Copy writes the output in a log to w. It calls await only to follow.
func Copy(ctx context.Context, w io.Writer, from Log, options runtime.LogOptions, await Await) error {
	var skip int64
	if options.TailLines != nil {
		var err error
		if skip, err = linesBeforeTail(ctx, from, *options.TailLines); err != nil {
			return err
		}
	}
	log := cursor{log: from}
	defer log.close()
	out := printer{out: bufio.NewWriter(w), options: options, skip: skip}
	for follow := options.Follow; ; {
		err := log.drain(ctx, out.print)
		if err == nil {
			err = out.out.Flush()
		}
		if err != nil || !follow {
			return err
		}
		if follow, err = await(ctx, log.at); err != nil {
			return err
		}
	}
}

func linesBeforeTail(ctx context.Context, from Log, tail int64) (int64, error) {
	log := cursor{log: from}
	defer log.close()
	var lines int64
	midLine := false
	err := log.drain(ctx, func(e entry) error {
		if !midLine {
			lines++
		}
		midLine = !e.endsLine()
		return nil
	})
	return max(lines-tail, 0), err
}

// printer selects and writes whole lines, however many records make up each.
type printer struct {
	out     *bufio.Writer
	options runtime.LogOptions
	skip    int64 // lines still to leave out
	midLine bool
	showing bool // of the current line
}

func (p *printer) print(e entry) error {
	if !p.midLine {
		p.showing = p.skip == 0 && (p.options.Since.IsZero() || !e.before(p.options.Since))
		p.skip = max(p.skip-1, 0)
		if p.showing && p.options.Timestamps {
			// The writer keeps its error for the write below.
			_, _ = p.out.Write(e.stamp)
			_ = p.out.WriteByte(' ')
		}
	}
	p.midLine = !e.endsLine()
	if !p.showing {
		return nil
	}
	_, err := p.out.Write(e.text)
	return err
}

// cursor reads a log that may be growing and rotating.
type cursor struct {
	log     Log
	file    *os.File // nil before the first segment
	reader  *bufio.Reader
	at      Position // counts partial too
	partial []byte   // the start of a record that is being written
}

// drain visits every record written so far.
func (c *cursor) drain(ctx context.Context, visit func(entry) error) error {
	for {
		// Looked up first: if there is a next segment, this one is complete.
		next, err := c.openNext()
		if err != nil {
			return err
		}
		if c.file != nil {
			err = c.drainSegment(ctx, visit)
		}
		if next == nil {
			return err
		}
		c.close()
		*c = *next
		if err != nil {
			return err
		}
	}
}

func (c *cursor) drainSegment(ctx context.Context, visit func(entry) error) error {
	for ctx.Err() == nil {
		chunk, err := c.reader.ReadSlice('\n')
		c.at.Offset += int64(len(chunk))
		c.partial = append(c.partial, chunk...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		if e, ok := parse(c.partial); ok {
			if err := visit(e); err != nil {
				return err
			}
		}
		c.partial = c.partial[:0]
	}
	return ctx.Err()
}

// openNext returns a cursor on the oldest segment after this one, or nil.
func (c *cursor) openNext() (*cursor, error) {
	from := 0
	if c.file != nil {
		from = c.at.Segment + 1
	}
	file, segment, err := c.log.open(from)
	if file == nil {
		return nil, err
	}
	return &cursor{log: c.log, file: file, reader: bufio.NewReaderSize(file, 32<<10), at: Position{Segment: segment}}, nil
}

func (c *cursor) close() {
	if c.file != nil {
		c.file.Close()
	}
}

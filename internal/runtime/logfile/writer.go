package logfile

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"time"
)

// Writer appends to a log. It is not safe for concurrent use.
type Writer struct {
	dir   string
	limit int64
	file  *os.File
	end   Position
	torn  bool // the last record lacks its newline
}

// OpenWriter continues the log in dir, or begins it. A segment is closed once
// it holds limit bytes.
func OpenWriter(dir string, limit int64) (*Writer, error) {
	numbers, err := segments(dir)
	if err != nil {
		return nil, err
	}
	w, last := &Writer{dir: dir, limit: limit}, 0
	if len(numbers) > 0 {
		last = numbers[len(numbers)-1]
	}
	if err := w.open(last); err != nil {
		return nil, err
	}
	return w, nil
}

func (w *Writer) open(segment int) error {
	file, err := os.OpenFile(segmentPath(w.dir, segment), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	var last [1]byte
	n, _ := file.ReadAt(last[:], max(info.Size()-1, 0))
	w.file, w.end, w.torn = file, Position{segment, info.Size()}, n == 1 && last[0] != '\n'
	return nil
}

// Append records output at once, an unfinished line too, so that none of it
// waits in memory.
func (w *Writer) Append(at time.Time, stream string, output []byte) error {
	if w.end.Offset >= w.limit {
		if err := w.rotate(); err != nil {
			return err
		}
	}
	prefix := at.UTC().Format(timeFormat) + " " + stream
	records := make([]byte, 0, len(output)+(len(prefix)+4)*(bytes.Count(output, []byte("\n"))+1))
	if w.torn {
		records = append(records, '\n')
	}
	for line := range bytes.Lines(output) {
		text, ended := bytes.CutSuffix(line, []byte("\n"))
		tag := " P "
		if ended {
			tag = " F "
		}
		records = append(append(records, prefix...), tag...)
		records = append(append(records, text...), '\n')
	}
	n, err := w.file.Write(records)
	if n > 0 {
		w.end.Offset += int64(n)
		w.torn = records[n-1] != '\n'
	}
	return err
}

func (w *Writer) rotate() error {
	full, segment := w.file, w.end.Segment
	if err := os.Remove(segmentPath(w.dir, segment-1)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := w.open(segment + 1); err != nil {
		return err
	}
	return full.Close()
}

// End returns the position after the last record.
func (w *Writer) End() Position { return w.end }

// Close closes the log.
func (w *Writer) Close() error { return w.file.Close() }

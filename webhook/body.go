package webhook

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	maxHeaders = 16 << 10
	// maxBody is two objects of 3 MiB, the API server's limit, with every byte escaped to six, and their envelope.
	maxBody = 40 << 20
	// maxUnsized is for a body that does not give its length. The API server always gives it.
	maxUnsized = 4 << 20
	// smallBody is what a review may take without waiting for memory: about what its connection takes anyway.
	smallBody = 128 << 10
	// maxInFlight bounds the large reviews that are in memory at once. More would only wait for a worker.
	maxInFlight = 8 << 20
	// maxShare is the most that one review counts for, so that a slow sender leaves room for others.
	// Reviews that are larger still take turns.
	maxShare = maxInFlight / 2
	// maxWorkers bounds the large reviews that are worked on at once. One of tiny keys takes 20 times its size.
	maxWorkers = 2
	// maxName bounds a name in a log line, a metric or an event. In a forged review it can be of any length.
	maxName = 400

	// readTimeout bounds the reading of the headers and of the body, and each wait for memory.
	readTimeout = 5 * time.Second
	// catchUpTimeout is how long a review waits for a replica that has just started, or is behind.
	catchUpTimeout = 5 * time.Second
	// callTimeout is the longest timeoutSeconds that holdfast registers.
	callTimeout = 10 * time.Second
	// idleTimeout is longer than the API server's 90 s, so that it is never the one to find a connection closed.
	idleTimeout = 2 * time.Minute
)

var (
	errTooLarge = refuse(http.StatusRequestEntityTooLarge, fmt.Sprintf("the review is larger than %d MiB", maxBody>>20))
	errUnsized  = refuse(http.StatusRequestEntityTooLarge,
		fmt.Sprintf("the review is larger than %d MiB and has no Content-Length", maxUnsized>>20))
	errBusy      = refuse(http.StatusTooManyRequests, "too many large reviews are in flight")
	errTooSlow   = refuse(http.StatusRequestTimeout, "the review did not arrive within "+readTimeout.String())
	errTruncated = refuse(http.StatusBadRequest, "the review is shorter than its Content-Length")
)

func clip(name string) string { return strings.ToValidUTF8(name[:min(len(name), maxName)], "") }

// budget bounds the memory of one caller's large reviews.
type budget struct{ turn, bytes, workers *semaphore.Weighted }

func newBudget() budget {
	return budget{
		turn:    semaphore.NewWeighted(1),
		bytes:   semaphore.NewWeighted(maxInFlight),
		workers: semaphore.NewWeighted(maxWorkers),
	}
}

// share is a part of a budget.
type share struct {
	of     *semaphore.Weighted
	amount int64
}

// body is a request's body, and what it has taken from a budget.
type body struct {
	// bytes are valid until release.
	bytes  []byte
	buffer *[]byte
	budget budget
	shares []share
}

// read takes a worker only once the body has arrived, so that slow senders cannot hold them all.
func (b *body) read(rw http.ResponseWriter, request *http.Request) error {
	size := request.ContentLength
	isSized := size >= 0
	if !isSized {
		size = maxUnsized + 1
	}
	if size > maxBody {
		return errTooLarge
	}
	if size > maxShare {
		if err := b.take(request.Context(), b.budget.turn, 1); err != nil {
			return err
		}
	}
	if size > smallBody {
		if err := b.take(request.Context(), b.budget.bytes, min(size, maxShare)); err != nil {
			return err
		}
	}
	_ = http.NewResponseController(rw).SetReadDeadline(time.Now().Add(readTimeout))
	b.buffer = getBuffer(int(size))
	n, err := io.ReadFull(request.Body, *b.buffer)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errTooSlow
	case !isSized && n > maxUnsized:
		return errUnsized
	case isSized && err != nil:
		return errTruncated
	}
	b.bytes = (*b.buffer)[:n]
	if size <= smallBody {
		return nil
	}
	return b.take(request.Context(), b.budget.workers, 1)
}

func (b *body) take(ctx context.Context, from *semaphore.Weighted, amount int64) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if from.Acquire(ctx, amount) != nil {
		return errBusy
	}
	b.shares = append(b.shares, share{of: from, amount: amount})
	return nil
}

// release is due whether or not read succeeded. A second call does nothing.
func (b *body) release() {
	if b.buffer != nil {
		putBuffer(b.buffer)
	}
	for _, taken := range b.shares {
		taken.of.Release(taken.amount)
	}
	*b = body{}
}

// Without reuse, collecting bodies, patches and answers costs more than reading them.
const (
	// Buffers beyond 1<<maxPooledBits bytes are too rare to keep.
	maxPooledBits  = 22
	maxPooledPatch = 2 << 20
)

// wipeReleased makes whatever still points into a released buffer read zeros at once, and not some later review.
// The race detector's build sets it too, which is the server that the API server's tests run.
var wipeReleased = testing.Testing()

var (
	// buffers has four sizes to each power of two. Slack would count twice, in the collector's goal too.
	buffers [4 * maxPooledBits]sync.Pool
	// patchBuffers are of any size, since a patch's is not known beforehand.
	patchBuffers = sync.Pool{New: func() any { return new([]byte) }}
)

// poolFor returns the pool for a size, or nil, and the capacity of its buffers.
// The size's top three bits choose it: 1,000 and 900 both get 1,024, and 800 gets 896.
func poolFor(size int) (*sync.Pool, int) {
	if size >= 1<<maxPooledBits {
		return nil, size
	}
	shift := max(bits.Len(uint(size))-3, 0)
	top := size >> shift
	return &buffers[4*shift+top], (top + 1) << shift
}

func getBuffer(size int) *[]byte {
	pool, capacity := poolFor(size)
	if pool != nil {
		if buffer, ok := pool.Get().(*[]byte); ok {
			*buffer = (*buffer)[:size]
			return buffer
		}
	}
	return new(make([]byte, size, capacity))
}

func putBuffer(buffer *[]byte) {
	if pool, _ := poolFor(len(*buffer)); pool != nil {
		put(pool, buffer)
	}
}

func getPatchBuffer() *[]byte { return patchBuffers.Get().(*[]byte) }

func putPatchBuffer(buffer *[]byte) {
	if cap(*buffer) <= maxPooledPatch {
		put(&patchBuffers, buffer)
	}
}

func put(pool *sync.Pool, buffer *[]byte) {
	if wipeReleased {
		clear((*buffer)[:cap(*buffer)])
	}
	pool.Put(buffer)
}

package rawjson

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"
)

// Shape names the containers that Parse opens while it validates. It is for those that are always needed and
// enclose most of the bytes, which would otherwise be scanned again at each level.
type Shape struct {
	name   string
	inside []Shape
}

// Open returns the shape of one member. The name of a list's entries, and of the root, is "".
func Open(name string, inside ...Shape) Shape { return Shape{name: name, inside: inside} }

func (s *Shape) at(name string) *Shape {
	if s == nil {
		return nil
	}
	for i := range s.inside {
		if s.inside[i].name == name {
			return &s.inside[i]
		}
	}
	return nil
}

// These open one level of a value that has been read before. wideLevel takes a stack that has room for it all.
var oneLevel, wideLevel = new(Shape), new(Shape)

const (
	// maxPooledValues is what one parser may leave for the next. More is rare, and would only hold memory.
	// A container that is wider stays text until it is needed.
	maxPooledValues = 8 << 10
	// maxDepth is the API server's.
	maxDepth = 10_000
)

// Parser reads JSON into values that live in its memory, which is reused.
type Parser struct {
	text string
	// stack gathers children until their number is known, so that each container is one exact allocation.
	stack, slab []Value
	// count is how many children the last container had.
	count int
}

var parsers = sync.Pool{New: func() any { return new(Parser) }}

// NewParser returns a parser from a pool.
func NewParser() *Parser { return parsers.Get().(*Parser) }

// Release ends the life of every value that the parser has read. It is optional.
func (p *Parser) Release() {
	p.text = ""
	p.pop(0)
	clear(p.slab)
	p.slab = p.slab[:0]
	parsers.Put(p)
}

// Parse validates a JSON object, and opens it along the shape. Like the API server, it takes invalid UTF-8.
// Every string that comes of the result points into data, since a copy would double a large review's memory.
// Clone those that must outlive it.
func (p *Parser) Parse(data []byte, shape *Shape) (object *Value, err error) {
	defer CatchTooWide(&err)
	p.text = unsafe.String(unsafe.SliceData(data), len(data))
	start := skipSpace(p.text, 0)
	end, children := p.read(start, 0, shape)
	switch {
	case end == invalid:
		return nil, syntaxError(data)
	case skipSpace(p.text, end) < len(data):
		return nil, errors.New("invalid JSON: more data after the first value")
	case data[start] != '{':
		return nil, errors.New("not a JSON object")
	}
	return &Value{Raw: p.text[start:end], children: children}, nil
}

// ParseText returns the object that a string holds, or nil if it holds none.
func ParseText(text string) *Value {
	p := Parser{text: strings.Trim(text, " \n\t\r")}
	if end, _ := p.read(0, 0, nil); end != len(p.text) || p.text[0] != '{' {
		return nil
	}
	return &Value{Raw: p.text}
}

// childrenOf opens a container. A wide one is read twice, since growing a stack for it takes five times the memory.
func childrenOf(raw string) []Value {
	p := NewParser()
	defer p.Release()
	p.text = raw
	_, children := p.readChildren(0, 0, oneLevel)
	if children == nil {
		wide := Parser{text: raw, stack: make([]Value, 0, p.count)}
		_, children = wide.readChildren(0, 0, wideLevel)
	}
	return children
}

// read returns the end of the value that starts at a position, and its children if there is a shape.
func (p *Parser) read(at, depth int, shape *Shape) (end int, children []Value) {
	switch first := byteAt(p.text, at); {
	case first == '"':
		return stringEnd(p.text, at), nil
	case first != '{' && first != '[':
		return literalEnd(p.text, at), nil
	case depth == maxDepth:
		return invalid, nil
	}
	return p.readChildren(at, depth, shape)
}

func (p *Parser) readChildren(at, depth int, shape *Shape) (end int, children []Value) {
	text, base, closing := p.text, len(p.stack), byte(']')
	if text[at] == '{' {
		closing = '}'
	}
	count := 0
	for at = skipSpace(text, at+1); byteAt(text, at) != closing; at = skipSpace(text, at) {
		if count > 0 {
			at = after(',', text, at)
		}
		name := ""
		if closing == '}' {
			end = stringEnd(text, at)
			if end != invalid && shape != nil {
				name = unquote(text[at:end])
			}
			at = after(':', text, end)
		}
		end, inside := p.read(at, depth+1, shape.at(name))
		if end == invalid {
			return invalid, nil
		}
		count++
		switch {
		case shape == nil:
		case count > MaxChildren:
			panic(ErrTooWide)
		case count <= maxPooledValues || shape == wideLevel:
			p.stack = append(p.stack, Value{Name: name, Raw: text[at:end], children: inside})
		}
		at = end
	}
	p.count = count
	if shape == wideLevel {
		return at + 1, p.stack
	}
	if shape != nil && count <= maxPooledValues {
		children = p.allocate(count, shape)
		copy(children, p.stack[base:])
	}
	p.pop(base)
	return at + 1, children
}

func (p *Parser) pop(base int) {
	clear(p.stack[base:])
	p.stack = p.stack[:base]
}

// allocate returns n zeroed values. Those of oneLevel outlive their parser.
func (p *Parser) allocate(n int, shape *Shape) []Value {
	if n == 0 || shape == oneLevel || len(p.slab)+n > maxPooledValues {
		return make([]Value, n)
	}
	if len(p.slab)+n > cap(p.slab) {
		p.slab = make([]Value, 0, min(2*(cap(p.slab)+n), maxPooledValues))
	}
	used := len(p.slab)
	p.slab = p.slab[:used+n]
	return p.slab[used : used+n : used+n]
}

// syntaxError has a slower decoder name the fault. It leaves out the JSON pointer, which can be as long as the input.
func syntaxError(data []byte) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data),
		jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	_, err := decoder.ReadValue()
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("invalid JSON at byte %d: %w", syntax.ByteOffset, syntax.Err)
	}
	return errors.New("invalid JSON: empty")
}

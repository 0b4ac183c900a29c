package rawjson

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"math/bits"
	"strings"
	"unsafe"
)

// Each function here takes a position in a text, and returns a later one.

// invalid is the position of a syntax error. It lies past the end, so whatever is sought there is invalid too.
const invalid = math.MaxInt

// byteAt returns 0 past the end.
func byteAt(text string, at int) byte {
	if at < len(text) {
		return text[at]
	}
	return 0
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

func skipSpace(text string, at int) int {
	for at < len(text) && text[at] <= ' ' && isSpace(text[at]) {
		at++
	}
	return at
}

// after skips a separator, and the space around it.
func after(separator byte, text string, at int) int {
	at = skipSpace(text, at)
	if byteAt(text, at) != separator {
		return invalid
	}
	return skipSpace(text, at+1)
}

func stringEnd(text string, at int) int {
	if byteAt(text, at) != '"' {
		return invalid
	}
	at++
	for {
		at = skipPlain(text, at)
		switch c, next := byteAt(text, at), byteAt(text, at+1); {
		case c == '"':
			return at + 1
		case c != '\\':
			return invalid
		case next == 'u' && at+6 <= len(text) && isHex(text[at+2:at+6]):
			at += 6
		case strings.IndexByte(`"\/bfnrt`, next) >= 0:
			at += 2
		default:
			return invalid
		}
	}
}

// skipPlain stops at a quote, a backslash or a control character. Most of a review is strings, so it takes eight
// bytes at a time: in (word - ones*n) &^ word, the first byte that is less than n has its top bit set.
func skipPlain(text string, at int) int {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	data := unsafe.Slice(unsafe.StringData(text), len(text))
	for ; at+8 <= len(data); at += 8 {
		word := binary.LittleEndian.Uint64(data[at:])
		quotes, backslashes := word^(ones*'"'), word^(ones*'\\')
		if found := ((quotes - ones) | (backslashes - ones) | (word - ones*' ')) &^ word & tops; found != 0 {
			return at + bits.TrailingZeros64(found)/8
		}
	}
	for at < len(text) && text[at] >= ' ' && text[at] != '"' && text[at] != '\\' {
		at++
	}
	return at
}

func isHex(digits string) bool {
	for _, c := range []byte(digits) {
		if (c < '0' || c > '9') && (c < 'a' || c > 'f') && (c < 'A' || c > 'F') {
			return false
		}
	}
	return true
}

// literalEnd is for a number, true, false or null.
func literalEnd(text string, at int) int {
	if at >= len(text) {
		return invalid
	}
	end, isDigits := at, true
	for ; end < len(text) && text[end] > ' ' && text[end] != ',' && text[end] != '}' && text[end] != ']'; end++ {
		isDigits = isDigits && text[end] >= '0' && text[end] <= '9'
	}
	switch literal := text[at:end]; {
	case literal == "true", literal == "false", literal == "null", literal == "0":
	case literal != "" && isDigits && literal[0] != '0':
	case !json.Valid([]byte(literal)):
		return invalid
	}
	return end
}

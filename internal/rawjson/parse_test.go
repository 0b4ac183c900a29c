package rawjson

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

// decoded builds a value from what the parser has opened, down to its scalars.
func decoded(t *testing.T, v *Value) any {
	switch {
	case v.IsObject():
		members := map[string]any{}
		for i, member := range v.Members() {
			members[member.Name] = decoded(t, v.Child(i))
		}
		return members
	case v.IsList():
		entries := []any{}
		for i := range v.Entries() {
			entries = append(entries, decoded(t, v.Child(i)))
		}
		return entries
	}
	return decodedByLibrary(t, v.Raw)
}

func decodedByLibrary(t *testing.T, text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return value
}

func FuzzParse(f *testing.F) {
	for _, value := range []string{
		`{}`, `[]`, ` [ 1 , {"b" : null} ] `, `-0.5e+3`, `0`, `10`, `true`, `"é\u00e9\n\"\\, and more than a word"`,
		`01`, `-`, `1.`, `tru`, `truefalse`, `1"`, `[1,]`, `[,1]`, `[1 2]`, `[}`, `{"b"}`, `{"b":1,}`, `{1:1}`, ``, `1}`,
		`"\x"`, `"\u00g0"`, `"\u00"`, `"\`, "\"a control\tcharacter\"", "\"\xff\xa2\xdc\x9f and the rest\"", "\f1",
		"[" + strings.Repeat("1,", maxPooledValues) + "2]",
	} {
		f.Add(`{"a":` + value + `}`)
	}
	shape := Open("", Open("a", Open("")))
	f.Fuzz(func(t *testing.T, text string) {
		parser := NewParser()
		defer parser.Release()
		object, err := parser.Parse([]byte(text), &shape)
		want := json.Valid([]byte(text)) && strings.TrimSpace(text)[0] == '{'
		if (err == nil) != want || (ParseText(text) != nil) != want {
			t.Fatalf("%q is an object: %t, but got %v", text, want, err)
		}
		// The API server sends neither broken UTF-8 nor lone surrogates, which libraries mend in different ways.
		if !want || !utf8.ValidString(text) || strings.Contains(strings.ToLower(text), `\ud`) {
			return
		}
		if got := decoded(t, object); !reflect.DeepEqual(got, decodedByLibrary(t, text)) {
			t.Fatalf("%q reads as %v", text, got)
		}
	})
}

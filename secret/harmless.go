package secret

import (
	"slices"
	"strings"

	"cagerun/policy/network"
)

// Lists of words, each between spaces.
const (
	switchValues = " true false yes no on off null none nil undefined 0 1 * "
	// commonValues choose among a program's own modes. Another word there would stop it.
	commonValues = " development dev production prod staging stage preview test testing local ci sandbox default auto always never enabled disabled" +
		" disable require prefer allow strict lax trace debug info notice warn warning error fatal critical silent verbose json text pretty stdout stderr console" +
		" http https tcp tls ssl utf8 utf-8 utf8mb4 utc public mysql mariadb pgsql postgres postgresql sqlite sqlite3 mongodb redis memcached memory :memory:" +
		" file database array sync smtp log cookie stack single daily s3 "
	// choiceNames end the names whose value is one of a few public words.
	choiceNames = " env environment stage mode level driver dialect engine adapter backend provider connection region locale lang language timezone tz" +
		" format encoding charset currency algorithm model version module app debug "
	// quantityNames are in the names of numbers that measure something.
	quantityNames = " port timeout limit max min size ttl interval delay expiry expires expiration lifetime duration age window rounds retries count ms seconds minutes bytes "
	// codeNames end the names of secrets that may be short numbers.
	codeNames = " pin code cvv cvc salt seed pepper key passcode "
	units     = " ms s m h d w y k kb mb gb g min hr % "
)

func listed(list, word string) bool {
	return word != "" && !strings.Contains(word, " ") && strings.Contains(list, " "+strings.ToLower(word)+" ")
}

// namesSecret reports whether a variable's name calls its value a secret outright.
func namesSecret(name string) bool {
	return endsAsSecret(nameWords(name)) || listed(codeNames, lastWord(name))
}

// isHarmless reports whether anyone may see the value of a variable. It knows nothing of URLs and lists.
func isHarmless(name, value string) bool {
	const portDigits = 5
	if value == "" || listed(switchValues, value) {
		return true
	}
	if namesSecret(name) {
		return false
	}
	measures := slices.ContainsFunc(nameWords(name), func(word string) bool { return listed(quantityNames, word) })
	if unit := strings.TrimLeft(strings.TrimPrefix(value, "-"), digits+"."); unit != value && (unit == "" || listed(units, unit)) && strings.Count(value, ".") <= 1 {
		return measures || len(value)-len(unit) <= portDigits && !IsName(name)
	}
	if host, _, ok := cutPort(value); ok && (host == "" || isPlainLoopback(host)) {
		return true
	}
	if IsName(name) {
		return false
	}
	const longestChoice = 48
	isChoice := listed(choiceNames, lastWord(name)) && len(value) <= longestChoice && skip(value, 0, "_-./:*") == len(value) && !strings.Contains(value, "://") &&
		randomBytes(value) == 0 && len(tokens(value)) == 0
	isPath := slices.ContainsFunc([]string{"/", "./", "../", "~/", "file:"}, func(start string) bool { return strings.HasPrefix(value, start) })
	return listed(commonValues, value) && !listed(" user username login ", lastWord(name)) || isChoice || isPath && isPlainPath(strings.TrimPrefix(value, "file:"))
}

// cutPort parts a host from its port, which keeps its colon. It fails if what follows a colon is no port.
func cutPort(address string) (host, port string, ok bool) {
	const portDigits = 5
	colon := strings.LastIndexByte(address, ':')
	if colon < 0 || colon < strings.LastIndexByte(address, ']') || address == "::1" || address == "::" {
		return address, "", true
	}
	host, port = address[:colon], address[colon:]
	return host, port, len(port) > 1 && len(port) <= 1+portDigits && strings.Trim(port[1:], digits) == ""
}

// isPlainLoopback reports whether a host is loopback, with no zone or label that could hold a secret.
func isPlainLoopback(host string) bool {
	host = strings.Trim(host, "[]")
	label, isName := strings.CutSuffix(host, network.Localhost)
	return network.IsLoopbackHost(host) && !strings.Contains(host, "%") && (!isName || label == "" || isPlainPath(label))
}

// isPlainPath reports whether a path is made of words, such as v1, sqlite3 and callback, and of small numbers.
func isPlainPath(path string) bool {
	const longestWord, mostDigits, longestNumber = 16, 2, 4
	afterSecret := false
	for segment := range strings.SplitSeq(path, "/") {
		if afterSecret && segment != "" || randomBytes(segment) > 0 {
			return false
		}
		for word := range strings.FieldsFuncSeq(segment, func(r rune) bool { return strings.ContainsRune("._-~", r) }) {
			letters := strings.TrimRight(word, digits)
			if letters == "" && len(word) <= longestNumber {
				continue
			}
			if len(word) > longestWord || len(word)-len(letters) > mostDigits || strings.ContainsAny(letters, digits) || skip(word, 0, "") < len(word) {
				return false
			}
		}
		afterSecret = segment == "t" || namesSecret(segment)
	}
	return true
}

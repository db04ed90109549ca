use super::check;

#[test]
fn conversions_are_exact_or_refused() {
    check(
        r#"
        [double(data.text), double(' 1e3 '), int(data.text), int(-2.9), int('2.9'), int(true)] => [70.0,1000.0,70,-2,2,1]
        int('9007199254740993') => 9007199254740993
        double(data.name) !! double(): expected a number, or text that spells one, found data.name
        double('NaN') !! expected a number
        int(1e30) !! does not fit
        uint(-1) !! 0 or more
        [string(data.temp), string(data.list), string(b'h\xc3\xa9'), string(null)] => ["71.5","[3,1,2]","hé","null"]
        string(b'\xff') !! expected UTF-8
        [bool('True'), bool(0), type(data.text), type(1) == type(1.5)] => [true,false,"text",true]
        bool('yes') !! true, false, 1 or 0
        "#,
    );
}

#[test]
fn numbers_round_as_they_are_written_and_summaries_skip_null() {
    check(
        r#"
        [round(2.5), round(-2.5), round(2.675, 2), round(1.005, 2), round(-0.001, 2), round(1.2349, 3)] => [3,-3,2.68,1.01,0.0,1.235]
        [round(data.big, 2), round(1e300, 15), floor(-1.5), ceil(1.2), floor(data.huge)] => [9007199254740993,1e+300,-2,2,18446744073709551615]
        [abs(-3), abs(-1.5), sqrt(9), pow(2, 62), pow(2, -1), pow(4, 0.5)] => [3,1.5,3.0,4611686018427387904,0.5,2.0]
        [exp(0), ln(1), log10(1000), bit(5, 2), bit(5, 1), bit(-1, 63)] => [1.0,0.0,3.0,true,false,true]
        pow(2, 200) !! does not fit
        sqrt(-data.count) !! not a finite number
        [min(data.list), max(data.temp, 100), sum(data.list), sum([]), mean([1, null, 2]), max(['a', 'b'])] => [1,100,6,0,1.5,"b"]
        sum(data.mixed) !! expected numbers, found the text "a" at item 1 of data.mixed
        max(data.mixed) !! at item 1 of data.mixed
        mean([null]) !! an item that is not null
        "#,
    );
}

#[test]
fn text_is_counted_in_characters() {
    check(
        r#"
        [size('é€x'), 'é€x'.indexOf('x'), 'a'.indexOf('b'), 'é€x'.substring(1, 2), 'abc'.substring(1, 99), 'abc'.substring(9)] => [3,2,-1,"€","bc",""]
        [meta.topic.split('/')[1], 'a,,b'.split(','), 'ab'.split(''), data.list.join('-')] => ["a",["a","","b"],["a","b"],"3-1-2"]
        [upper(data.name), ' É '.trim().lower(), data.name.replace('s', '$0')] => ["PRESS 1","é","Pre$0$0 1"]
        [data.name.contains('ss'), data.name.startsWith('ss'), data.name.endsWith('1')] => [true,false,true]
        [data.name.matches(r'\d$'), '70'.matches(data.text), data.name.extract(r'(\w+) '), data.name.extract('x')] => [true,true,"Press",null]
        data.name.replaceMatches(r'(\w+) (\d)', '$2-$1') => "1-Press"
        data.count.lower() !! lower(): expected text, found data.count (the number 7)
        "#,
    );
}

#[test]
fn lists_and_objects_keep_their_order() {
    check(
        r#"
        [sort(data.list), data.list.slice(1), flatten([[1], 2, [[3]]])] => [[1,2,3],[1,2],[1,2,[3]]]
        [keys(data.nested), values({'b': 1, 'a': 2}), merge(data.nested, {'c': 3, 'z': 0})] => [["z","a"],[1,2],{"z":0,"a":{"b":2},"c":3}]
        sort(data.mixed) !! data.mixed
        {data.count: 1} !! text as a key
        "#,
    );
}

#[test]
fn bytes_decode_in_either_order_at_any_offset() {
    check(
        r#"
        [toHex(fromBase64('AP8=')), toBase64(fromHex('00 FF')), string(fromBase64('aGk')), toHex(bytes('é').slice(1))] => ["00ff","AP8=","hi","a9"]
        ['u8', 'i8', 'u16be', 'i16be', 'i16le', 'i24le'].map(t, fromHex('00fe0180').unpack(t, 1)) => [254,-2,65025,-511,510,-8388098]
        [unpack(fromHex('41ad999a'), 'f32be'), unpack(fromHex('000000000000f83f'), 'f64le')] => [21.7,1.5]
        ['u64be', 'i64le'].map(t, fromHex('ffffffffffffffff').unpack(t)) => [18446744073709551615,-1]
        unpack(fromHex('7fc00000'), 'f32be') !! not a finite number
        unpack(b'abc', 'u16le', 2) !! has a size of 3, too small for 2 at offset 2
        fromHex('abc') !! pairs of hexadecimal digits
        fromBase64(data.name) !! expected base64, found data.name
        fromJson(toJson(data.nested)) => {"z":1,"a":{"b":2}}
        fromJson(data.name) !! invalid JSON
        "#,
    );
}

#[test]
fn times_are_read_written_and_moved_in_seconds() {
    check(
        r#"
        [int(meta.time), epochMillis(timestamp(1798880400123 / 1000))] => [1798880400,1798880400123]
        timestamp(1798880400123) !! divide milliseconds
        timestamp('2027-01-02 10:00') !! parseTime()
        [meta.time + duration('1h30m') - timestamp('2027-01-02T09:00:00Z'), meta.time - (meta.time - 1.1), duration('-250ms')] => [5400,1.1,-0.25]
        now() > timestamp('2020-01-01T00:00:00Z') => true
        meta.time + 1e17 !! outside the calendar
        [date(meta.time, 'Pacific/Honolulu'), timeOfDay(meta.time, '+05:30'), date('2027-02-28') + duration('1d')] => ["2027-01-01","14:30:00","2027-03-01"]
        [timeOfDay('23:30') + 3600, timeOfDay(meta.time, 'Europe/Berlin') >= timeOfDay('06:00')] => ["00:30:00",true]
        date('2027-01-02') + 1 !! whole days
        formatTime(meta.time, '%d.%m.%Y %H:%M %Z', 'Europe/Berlin') => "02.01.2027 10:00 CET"
        formatTime(date('2027-01-02'), '%H') !! a layout that suits a date
        parseTime('02.01.2027 10:00', '%d.%m.%Y %H:%M', 'Europe/Berlin') == meta.time => true
        parseTime('2027-01-02 04:00 -0500', '%F %R %z', 'Asia/Tokyo') == meta.time => true
        parseTime('1798880400', '%s', 'Asia/Tokyo') == meta.time => true
        parseTime(formatTime(meta.time, '%F %T'), '%F %T') == meta.time => true
        timestampAt(parseDate('2/1/27', '%d/%m/%y'), parseTimeOfDay('9:00 AM', '%I:%M %p'), 'UTC') == meta.time => true
        parseTime(data.name, '%F %T') !! cannot read data.name
        [meta.time].map(t, [t.getFullYear(), t.getMonth(), t.getDate(), t.getDayOfMonth(), t.getDayOfYear(), t.getDayOfWeek()]) => [[2027,0,2,1,1,6]]
        [meta.time + 61.5].map(t, [t.getHours(), t.getHours('Asia/Tokyo'), t.getMinutes(), t.getSeconds(), t.getMilliseconds()]) => [[9,18,1,1,500]]
        "#,
    );
}

#[test]
fn a_local_time_that_is_skipped_or_repeated_takes_a_choice() {
    check(
        r#"
        parseTime('2026-10-25 02:30', '%F %R', 'Europe/Berlin') !! repeats 2026-10-25 02:30:00; add 'earlier' or 'later'
        parseTime('2027-03-28 02:30', '%F %R', 'Europe/Berlin') !! skips 2027-03-28 02:30:00
        ['earlier', 'later'].map(c, parseTime('2026-10-25 02:30', '%F %R', 'Europe/Berlin', c).timeOfDay('UTC')) => ["00:30:00","01:30:00"]
        ['earlier', 'later'].map(c, parseTime('2027-03-28 02:30', '%F %R', 'Europe/Berlin', c).timeOfDay('Europe/Berlin')) => ["01:30:00","03:30:00"]
        ['01:59', '03:00'].map(t, parseTime('2026-10-25 ' + t, '%F %R', 'Europe/Berlin').timeOfDay('UTC')) => ["23:59:00","02:00:00"]
        "#,
    );
}

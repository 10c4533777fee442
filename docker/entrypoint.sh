#!/bin/sh
# Completes KGDB_SOURCE on the first start, then serves it. Arguments go to `kgdb serve`.
set -euf
name=${KGDB_NAME:-world}
# Written last, so that a first start that was interrupted is done again.
completed="$KGDB_HOME/completed-$name"

if [ ! -e "$completed" ]; then
    # Unquoted, to be split into options.
    kgdb complete "${KGDB_SOURCE:-world}" --name "$name" --yes ${KGDB_TRAINING:-}
    touch "$completed"
else
    # The database may have lost its volume while the model's was kept.
    found=$(kgdb query --json --param "name=$name" 'MATCH (m:KgdbModel {name: toString($name)})
        WHERE m.generation IS NOT NULL RETURN true AS is_published')
    case $found in
        *is_published*) ;;
        # Publishing loads the graph too, unless it is RDF.
        *) kgdb publish "$name" --yes ||
            { kgdb load "${KGDB_SOURCE:-world}" --yes && kgdb publish "$name" --yes; } ;;
    esac
fi
exec kgdb serve "$name" "$@"

import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.catalog.DataTypeFactory;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.functions.AggregateFunction;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.FunctionDefinition;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.inference.ArgumentTypeStrategy;
import org.apache.flink.table.types.inference.CallContext;
import org.apache.flink.table.types.inference.InputTypeStrategies;
import org.apache.flink.table.types.inference.Signature;
import org.apache.flink.table.types.inference.TypeInference;
import org.apache.flink.table.types.inference.TypeStrategy;
import org.apache.flink.types.Row;

/**
 * NEWEST(event, version, is_sold) is an id's highest event, and whether any accepted one was a
 * sale. Built-in SQL needs three keyed operators for that, each with its own shuffle and state.
 */
public final class Newest extends AggregateFunction<Row, Row> {
  /** Completes when the job's tasks start. */
  static final CompletableFuture<Void> OPENED = new CompletableFuture<>();

  private static final long serialVersionUID = 1;

  @Override
  public void open(FunctionContext context) {
    OPENED.complete(null);
  }

  @Override
  public Row createAccumulator() {
    return Row.of(null, -1L, false);
  }

  /** Flink finds this by its name. */
  public void accumulate(Row newest, RowData event, Long version, Boolean isSold) {
    if (version > newest.<Long>getFieldAs(1)) {
      newest.setField(0, event);
      newest.setField(1, version);
      newest.setField(2, isSold || newest.<Boolean>getFieldAs(2));
    }
  }

  @Override
  public Row getValue(Row newest) {
    return newest;
  }

  /** The event stays in Flink's binary form throughout. */
  @Override
  public TypeInference getTypeInference(DataTypeFactory types) {
    TypeStrategy newest = call -> Optional.of(DataTypes.ROW(
        DataTypes.FIELD("event", call.getArgumentDataTypes().get(0).toInternal()),
        DataTypes.FIELD("version", DataTypes.BIGINT()),
        DataTypes.FIELD("is_sold", DataTypes.BOOLEAN())));
    return TypeInference.newBuilder()
        .inputTypeStrategy(InputTypeStrategies.sequence(
            new Binary(), InputTypeStrategies.ANY, InputTypeStrategies.ANY))
        .accumulatorTypeStrategy(newest)
        .outputTypeStrategy(newest)
        .build();
  }

  private static final class Binary implements ArgumentTypeStrategy {
    @Override
    public Optional<DataType> inferArgumentType(CallContext call, int position, boolean throwing) {
      return Optional.of(call.getArgumentDataTypes().get(position).toInternal());
    }

    @Override
    public Signature.Argument getExpectedArgument(FunctionDefinition function, int position) {
      return Signature.Argument.of("ROW");
    }
  }
}
